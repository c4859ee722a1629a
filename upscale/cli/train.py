"""`upscale train`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from upscale.cli import options
from upscale.cli.output import plural, progress_bar, remark, report, report_warning
from upscale.system.errors import UpscaleError, UsageError

if TYPE_CHECKING:
    from upscale.training.loop import Run
    from upscale.training.recipe import Progress
    from upscale.training.state import State
    from upscale.weights.checkpoint import Checkpoint

EXAMPLES = [
    "upscale train pictures/ --init scnet-t --minutes 20 -o my.safetensors",
    "upscale train a/ b/ --mix 70,30 --degrade photo -o my.safetensors",
    "upscale train pictures/ --out my.safetensors --resume",
]
_NETWORK, _RUN = "Network", "Run"


def _a_number(value: float | None) -> float | None:
    return value and options.positive(value)


def train(
    folders: Annotated[
        list[Path],
        Argument(
            metavar="FOLDER",
            exists=True,
            file_okay=False,
            help="Sharp pictures, in any subfolders.",
        ),
    ],
    out: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="The .safetensors file to write.")
    ],
    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="NAME",
            help="scnet-t, scnet-b, scnet-l or scffn. Default: that of --init, or scnet-t.",
            rich_help_panel=_NETWORK,
        ),
    ] = None,
    scale: Annotated[
        int | None,
        Option(
            "--scale",
            "-s",
            metavar="N",
            help="2, 3, 4 or 8. Default: that of --init, or 4.",
            rich_help_panel=_NETWORK,
        ),
    ] = None,
    init: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Start from this model or checkpoint, at any scale or smaller size.",
            rich_help_panel=_NETWORK,
        ),
    ] = None,
    channels: Annotated[
        int | None, Option(metavar="N", help="SCNet's width.", rich_help_panel=_NETWORK)
    ] = None,
    blocks: Annotated[
        int | None, Option(metavar="N", help="SCNet's depth.", rich_help_panel=_NETWORK)
    ] = None,
    shift: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="shift8 (default), shift4-cross, shift4-diag, shift8-dilated or shift16.",
            rich_help_panel=_NETWORK,
        ),
    ] = None,
    head: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="pixelshuffle (default), bilinear, nearest, or the cheap direct.",
            rich_help_panel=_NETWORK,
        ),
    ] = None,
    untied: Annotated[
        bool,
        Option(
            "--untied",
            help="Four times the free weights, for runs of days. It upscales half as fast.",
            rich_help_panel=_NETWORK,
        ),
    ] = False,
    minutes: Annotated[
        float | None,
        Option(
            metavar="N",
            callback=options.positive,
            help="Train this long. Default: 30.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Train this many steps.", rich_help_panel=_RUN)
    ] = None,
    degrade: Annotated[
        Literal["clean", "photo"] | None,
        Option(
            metavar="KIND",
            help="clean (default): bicubic inputs. photo: with blur, noise and JPEG.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    mix: Annotated[
        str | None,
        Option(
            metavar="N,N...",
            help="How often each FOLDER is drawn from, such as 70,30. Default: by their sizes.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    features: Annotated[
        float | None,
        Option(
            min=0,
            max=10,
            callback=_a_number,
            metavar="N",
            help="The weight of a feature loss, which sharpens: try 0.7. It needs the "
            "features extra, and downloads VGG16.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    validation: Annotated[
        Path | None,
        Option(
            exists=True,
            file_okay=False,
            metavar="FOLDER",
            help="Held-out pictures. Default: 5% of each FOLDER.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    rate: Annotated[
        float | None,
        Option(
            metavar="N",
            callback=options.positive,
            help="Learning rate. Default: 0.007, or 0.002 with --init.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    batch: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Patches in a step. Default: 14, 10 with --init, or 64 on a GPU.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    patch: Annotated[
        int | None,
        Option(
            min=4,
            metavar="N",
            help="Side of an input patch, at most 192 / scale - 4. "
            "Default: 22, 32 with --init, or 44 on a GPU.",
            rich_help_panel=_RUN,
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Default: 0.", rich_help_panel=_RUN)
    ] = None,
    resume: Annotated[
        bool,
        Option(
            "--resume",
            help="Go on from FILE.state, with that run's settings.",
            rich_help_panel=_RUN,
        ),
    ] = False,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Train or fine-tune a model on your own pictures."""
    if out.suffix != ".safetensors":
        raise UsageError(f"{out}: the output's name must end in .safetensors")
    import torch

    from upscale.engines.choice import resolve_device
    from upscale.engines.torch_engine import is_out_of_memory
    from upscale.jobs.safety import prepare_output
    from upscale.system.resources import thread_count
    from upscale.training.loop import Run
    from upscale.training.pictures import split
    from upscale.training.pool import Mix
    from upscale.training.setup import architecture_for, recipe_for, steps_done
    from upscale.training.state import State

    device, threads = resolve_device(device), thread_count(threads)
    start = _start(out, init, scale, resume, overwrite)
    sizes = {"scale": scale, "channels": channels, "blocks": blocks}
    architecture = architecture_for(start, model, **sizes, shift=shift and shift.lower(), head=head)
    recipe = recipe_for(
        start,
        architecture,
        device,
        seconds=minutes and 60 * minutes,
        steps=steps,
        rate=rate,
        batch=batch,
        patch=patch,
        seed=seed,
        tied=False if untied else None,
        photo=None if degrade is None else degrade == "photo",
        features=features,
        mix=None if mix is None else _mix_weights(mix),
    )
    if recipe.mix and len(recipe.mix) != len(folders):
        counts = plural(len(recipe.mix), "weight"), plural(len(folders), "folder")
        raise UsageError("the mix has {} for {}; give --mix a weight for each".format(*counts))
    inputs = [Path(init)] if init and not isinstance(start, State) else []
    prepare_output(out, inputs, overwrite or isinstance(start, State))
    training, held_out = split(folders, validation, report_warning)
    remark(f"Training on {sum(map(len, training))} pictures on {device}; {len(held_out)} held out")
    try:
        pools = Mix(training, recipe.mix, steps_done(start))
        _follow(
            Run(architecture, recipe, pools, held_out, out, start, torch.device(device), threads)
        )
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or is_out_of_memory(error):
            raise UpscaleError("out of memory; try a smaller --batch or --patch") from error
        raise


def _mix_weights(text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        weights = tuple(float(part) for part in text.split(","))
        if all(0 < weight < math.inf for weight in weights):
            return weights
    raise UsageError(f"--mix takes positive numbers with commas between, not '{text}'")


def _start(
    out: Path, init: str | None, scale: int | None, resume: bool, overwrite: bool
) -> "State | Checkpoint | None":
    from upscale.predictors.models import open_model
    from upscale.training.state import read_state, state_path
    from upscale.weights.models import default_hub

    if state_path(out).exists():
        if resume:
            return read_state(state_path(out))
        if not overwrite:
            raise UpscaleError(
                f"{state_path(out)} holds an earlier run; "
                "use --resume to go on, or --overwrite to start again"
            )
    if resume and not out.exists():
        report_warning(f"there is no {state_path(out)} to resume, so this run starts afresh")
    if not init:
        return None
    found = open_model(init, scale, default_hub())
    by_scale = found.stored("start from")
    return by_scale[scale if scale and scale in by_scale else found.default_scale].load()


def _follow(run: "Run") -> None:
    from upscale.training.loop import train

    if run.share_done == 1:
        remark("This run has finished; a larger --minutes or --steps extends it")
    shown_share, shown_psnr = 0.0, run.progress.psnr

    def show(progress: "Progress") -> None:
        nonlocal shown_share, shown_psnr
        share = run.share_done
        bar(share - shown_share, f"step {progress.steps}, loss {progress.loss:.4f}")
        if progress.psnr != shown_psnr:
            remark(
                f"{share:4.0%}  step {progress.steps}  loss {progress.loss:.4f}  held-out PSNR "
                f"{progress.psnr:.2f} dB"
            )
        shown_share, shown_psnr = share, progress.psnr

    with progress_bar(1) as bar:
        train([run], show)
    done = run.progress
    report(
        f"{run.out}  {plural(done.steps, 'step')}  {done.seconds:.0f} s  "
        f"held-out PSNR {done.psnr:.2f} dB"
    )
