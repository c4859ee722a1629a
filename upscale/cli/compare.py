"""`upscale compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from upscale.cli import options
from upscale.cli.output import report
from upscale.system.errors import UsageError

EXAMPLES = [
    "upscale compare photo.png",
    "upscale compare photo.jpg -m scnet-real -m scnet-l --crop 200,120,96,96",
]
_MOST_PANEL_SIDE = 4096


def compare(
    picture: Annotated[Path, Argument(metavar="PICTURE", help="The picture to take a crop from.")],
    models: options.Models = None,
    scale: Annotated[
        int, Option("--scale", "-s", min=2, max=16, metavar="N", help="The factor.")
    ] = 4,
    crop: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="In input pixels. Default: the most detailed part."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            "--out", "-o", metavar="FILE", help="Default: photo_x4_compare.png beside the picture."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    hub: options.Hub = None,
    threads: options.Threads = None,
) -> None:
    """Show one crop as bicubic and each model enlarge it."""
    import numpy as np

    from upscale.engines.choice import Compute
    from upscale.images.box import Box
    from upscale.images.description import Description, FrameBands, Page
    from upscale.images.formats import format_named
    from upscale.images.read import read_rgb
    from upscale.jobs.safety import prepare_output
    from upscale.pipeline.comparison import PANEL, comparison, detailed_crop
    from upscale.pipeline.enlarger import Enlarger, Settings
    from upscale.predictors.models import open_model
    from upscale.system.files import atomic_file
    from upscale.weights.models import manifest_of

    out = out or picture.parent / f"{picture.stem}_x{scale}_compare.png"
    kind = format_named(out.suffix)
    names = dict.fromkeys(["bicubic", *(models or manifest_of(hub).models)])
    compute = Compute("cpu", threads=threads)
    enlargers = [Enlarger(Settings(open_model(n, scale, hub), compute=compute)) for n in names]
    pixels = read_rgb(picture, in_srgb=True)
    if crop:
        x, y, width, height = options.whole_numbers(crop, "X,Y,W,H")
        box = Box(y, x, y + height, x + width)
        if not (
            width and height and box.bottom <= pixels.shape[0] and box.right <= pixels.shape[1]
        ):
            raise UsageError(
                f"the crop {crop} is not within the picture's {pixels.shape[1]}×{pixels.shape[0]}"
            )
        if max(width, height) * scale > _MOST_PANEL_SIDE:
            raise UsageError(
                f"at x{scale} a crop may be at most {_MOST_PANEL_SIDE // scale} pixels a side"
            )
    else:
        box = detailed_crop(pixels, PANEL // scale)
    prepare_output(out, [picture], overwrite)
    sheet = comparison(pixels, box, enlargers, scale)
    if problem := kind.size_problem(sheet.size):
        raise UsageError(f"{out}: {problem}; write a .png")
    with atomic_file(out, overwrite) as file:
        kind.write(
            file, Description(kind, (Page(sheet.size, 3),)), [FrameBands([np.asarray(sheet)])]
        )
    report(f"{picture} → {out}  crop {box.left},{box.top},{box.width},{box.height}")
