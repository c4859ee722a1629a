"""`upscale INPUT...`, also named `upscale batch`."""

import glob
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from upscale.cli import options
from upscale.system.errors import UsageError
from upscale.system.resources import DEFAULT_MEGAPIXELS

EXAMPLES = [
    "upscale photo.png -s 4 -m scnet-l",
    "upscale holiday/ -r --width 3840 --out large/",
    "upscale clip.mp4 -s 2",
    "upscale - < small.jpg > large.jpg",
]
_SIZE, _FILES, _PICTURE, _VIDEO = "Size", "Files", "Picture", "Video"
_STREAM = "-"


def _factor(text: str) -> float:
    try:
        return float(text.lower().strip("x×"))
    except ValueError:
        raise BadParameter(f"'{text}' is not a number") from None


def batch(
    words: Annotated[
        list[str],
        Argument(metavar="INPUT", help="Pictures, videos and folders, or - for standard input."),
    ],
    scale: Annotated[
        float | None,
        Option(
            "--scale",
            "-s",
            metavar="N",
            parser=_factor,
            help="Any factor, such as 1.5 or 6; 1 only cleans. Default: 4, or a model file's own.",
            rich_help_panel=_SIZE,
        ),
    ] = None,
    width: Annotated[
        int | None, Option(metavar="N", help="Enlarge to this width.", rich_help_panel=_SIZE)
    ] = None,
    height: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Enlarge to this height; with --width, to fit that box.",
            rich_help_panel=_SIZE,
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="MODEL",
            autocompletion=options.model_names,
            help=f"{options.MODEL_HELP} Default: scnet-real.",
            rich_help_panel=options.MODEL,
        ),
    ] = None,
    detail: options.Detail = None,
    ensemble: Annotated[
        bool,
        Option(
            "--ensemble",
            help="Average the eight flips and turns: a little better, at twice the time (8 times "
            "for other people's models).",
            rich_help_panel=options.MODEL,
        ),
    ] = False,
    wrap: Annotated[
        bool,
        Option("--wrap", help="Keep a repeating texture seamless.", rich_help_panel=options.MODEL),
    ] = False,
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            metavar="PATH",
            help="A file, a folder, or - for standard output. Default: photo_x4_MODEL.png beside "
            "a picture, and dir_x4/ beside a folder.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    recursive: Annotated[
        bool,
        Option(
            "--recursive",
            "-r",
            help="Descend into folders, and mirror the tree.",
            rich_help_panel=_FILES,
        ),
    ] = False,
    resume: Annotated[
        bool,
        Option(
            "--resume",
            help="Skip finished outputs; redo those made from another input or other options.",
            rich_help_panel=_FILES,
        ),
    ] = False,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Replace existing outputs, but never an input.",
            rich_help_panel=_FILES,
        ),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, and write nothing.", rich_help_panel=_FILES)
    ] = False,
    max_megapixels: Annotated[
        float,
        Option(
            metavar="N",
            callback=options.positive,
            help="Refuse larger inputs.",
            rich_help_panel=_FILES,
        ),
    ] = DEFAULT_MEGAPIXELS,
    format_name: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            autocompletion=options.format_names,
            help="png, jpeg, webp, avif, jxl, tiff, gif, bmp, ico, tga, qoi or pnm; mp4, mov, "
            "mkv or webm. Default: the input's.",
            rich_help_panel=_PICTURE,
        ),
    ] = None,
    quality: Annotated[
        int | None,
        Option(
            min=1,
            max=100,
            metavar="N",
            help="For JPEG, WebP and JPEG XL (default 95), AVIF and video (90).",
            rich_help_panel=_PICTURE,
        ),
    ] = None,
    strip: Annotated[
        bool,
        Option(
            "--strip",
            help="Drop all metadata but the colour information.",
            rich_help_panel=_PICTURE,
        ),
    ] = False,
    dpi: Annotated[
        float | None,
        Option(
            min=1,
            max=65535,
            metavar="N",
            callback=options.positive,
            help="Set the print resolution.",
            rich_help_panel=_PICTURE,
        ),
    ] = None,
    videos: Annotated[
        bool, Option("--videos", help="Do a folder's videos too.", rich_help_panel=_VIDEO)
    ] = False,
    codec: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="h264, hevc, vp9, av1, or ffv1. Default: h264; hevc for ten bits; vp9 in WebM.",
            rich_help_panel=_VIDEO,
        ),
    ] = None,
    start: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Begin here: in seconds, or as 1:30.",
            rich_help_panel=_VIDEO,
        ),
    ] = None,
    duration: Annotated[
        str | None,
        Option(metavar="TIME", help="Do only this much.", rich_help_panel=_VIDEO),
    ] = None,
    device: options.Device = "auto",
    engine: options.Engine = "auto",
    precision: options.Precision = "auto",
    tile: options.Tile = None,
    threads: options.Threads = None,
    cluster: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Give the work to this Dask scheduler's workers, which share the disk.",
            rich_help_panel=options.ENGINE,
        ),
    ] = None,
    hub: options.Hub = None,
    as_json: options.Json = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")] = False,
) -> None:
    """Enlarge pictures, videos and folders."""
    from upscale.cli.batch_report import Reporter
    from upscale.engines.choice import Compute
    from upscale.jobs.plan import Destination, destination_of, make_plan
    from upscale.jobs.request import Request
    from upscale.jobs.run import enlarger_for, made_safe, run_here
    from upscale.pipeline.enlarger import Settings
    from upscale.pipeline.sizing import Goal
    from upscale.predictors.models import open_model
    from upscale.video.options import VideoOptions, seconds_in

    if out == "":
        raise UsageError("the name after --out is empty")
    inputs = [match for word in words for match in _matches(word)]
    if (
        len(inputs) == 2
        and out is None
        and os.path.isfile(inputs[0])
        and not os.path.lexists(inputs[1])
    ):
        raise UsageError(f"{inputs[1]}: no such input; to name the result, put --out before it")
    from_stream = Path(_STREAM) in inputs
    to_stream = out == _STREAM or (from_stream and out is None)
    if from_stream or to_stream:
        if cluster:
            raise UsageError("a cluster's workers cannot reach a pipe; give files")
        _check_streams(inputs, from_stream, to_stream, as_json)
    destination = Destination() if to_stream else destination_of(out, inputs)
    found = open_model(model, scale, hub)
    compute = Compute(device, engine, precision, threads, tile)
    no_size = (scale, width, height) == (None, None, None)
    request = Request(
        Goal(found.default_scale if no_size else scale, width, height),
        Settings(found, detail, ensemble, wrap, compute),
        quality=quality,
        strip=strip,
        dpi=dpi,
        megapixels=max_megapixels,
        video=VideoOptions(codec and codec.lower(), seconds_in(start), seconds_in(duration)),
    )
    for name in filter(None, [format_name, destination.extension]):
        request = request.in_format(name)

    with ExitStack() as stack:
        # Streams pass through files, so that a failure leaves no partial picture in a pipe.
        spool = (
            Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if from_stream or to_stream
            else None
        )
        if spool and from_stream:
            inputs = [spool / "stdin"]
            with inputs[0].open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        if spool and to_stream:
            destination = Destination(file=spool / "stdout")
        plan = make_plan(inputs, destination, request, recursive, videos)
        reporter = Reporter(*plan, spool, quiet, as_json, to_stream)
        with reporter.always_listing():
            results = reporter.results = made_safe(plan.results, request, overwrite, resume)
            # Either way before a dry run ends, so that it checks the options and the workers too.
            if cluster:
                from upscale.jobs.cluster import connected, run_on_cluster

                with connected(cluster, results, request) as client:
                    run = partial(run_on_cluster, client, list(results), request)
                    reporter.follow(None if dry_run else run)
            else:
                enlarger = enlarger_for(results, request)
                run = partial(run_here, list(results), request, enlarger, recorded=not to_stream)
                reporter.follow(None if dry_run else run)
        if any(result.status == "failed" for result in reporter.results):
            raise typer.Exit(1)
        if to_stream and destination.file and not dry_run:
            with destination.file.open("rb") as result:
                shutil.copyfileobj(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _matches(word: str) -> list[Path]:
    """Windows' shells leave * and ? to the program. A file of that very name comes first."""
    if not word:  # as from an unset variable; as a path, it would be the working folder
        raise UsageError("an input's name is empty")
    found = [] if os.path.lexists(word) else glob.glob(word.replace("[", "[[]"))
    return sorted(map(Path, found or [word]))


def _check_streams(inputs: list[Path], from_stream: bool, to_stream: bool, as_json: bool) -> None:
    if len(inputs) > 1 or (not from_stream and os.path.isdir(inputs[0])):
        raise UsageError("- stands for a single picture; give one input")
    if from_stream and (not sys.stdin or sys.stdin.isatty()):
        raise UsageError("nothing is piped to standard input; pipe a picture in, or name a file")
    if to_stream and (as_json or sys.stdout.isatty()):
        problem = "--json needs standard output too" if as_json else "standard output is a terminal"
        raise UsageError(f"{problem}; write the picture to a file with --out")
