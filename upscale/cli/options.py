"""Options that several commands share."""

import math
import re
from typing import Annotated, Literal

from typer import BadParameter, Option

MODEL_HELP = (
    "scnet-real, scnet-photo, scnet-t, scnet-b, scnet-l, scffn, bicubic, nearest, "
    "a .safetensors, .pth or .onnx file, or hf://owner/repo[@revision]/file."
)
MODEL, ENGINE = "Model", "Engine"
PrecisionName = Literal["auto", "fp32", "int16", "bf16", "fp16"]


def model_names() -> list[str]:
    from upscale.weights.manifest import own_manifest
    from upscale.weights.models import INTERPOLATIONS

    return [*own_manifest().models, *INTERPOLATIONS]


def format_names() -> list[str]:
    from upscale.images import formats
    from upscale.video import containers

    return [kind.extensions[0][1:] for kind in formats.WRITTEN] + [
        kind.extensions[0][1:] for kind in containers.WRITTEN
    ]


Detail = Annotated[
    float | None,
    Option(
        "--detail",
        metavar="0..1",
        help="For scnet-real: 0 is the most faithful, 1 the sharpest. Default: 0.7.",
        rich_help_panel=MODEL,
    ),
]
Device = Annotated[
    str,
    Option(
        "--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel=ENGINE
    ),
]
Engine = Annotated[
    str,
    Option(
        "--engine",
        metavar="NAME",
        help="auto, fused (on a CPU), triton (on CUDA) or torch, for "
        "SCNet, SCFFN and compact networks.",
        rich_help_panel=ENGINE,
    ),
]
Precision = Annotated[
    PrecisionName,
    Option(
        "--precision",
        metavar="NAME",
        help="auto, fp32, int16, bf16 or fp16; auto is the fastest that loses nothing visible.",
        rich_help_panel=ENGINE,
    ),
]
Tile = Annotated[
    int | None,
    Option(
        "--tile",
        metavar="N",
        help="Side of a tile, in input pixels. A smaller one takes less memory and more time.",
        rich_help_panel=ENGINE,
    ),
]
Threads = Annotated[
    int | None,
    Option(
        "--threads",
        metavar="N",
        help="CPU threads; at most, and by default, all the usable cores.",
        rich_help_panel=ENGINE,
    ),
]
Hub = Annotated[
    str | None,
    Option(
        "--hub",
        envvar="UPSCALE_HUB",
        metavar="OWNER/REPO",
        help="Use this hub repository's models by name.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        "-m",
        metavar="MODEL",
        autocompletion=model_names,
        help=f"{MODEL_HELP} May be repeated.",
    ),
]


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter("it must be above 0")
    return value


def whole_numbers(text: str, form: str) -> list[int]:
    """The numbers in an option such as 1280x720, whose `form` names them."""
    parts = re.split(r"\s*[x×,]\s*", text.strip().lower())
    if len(parts) != len(re.split("[x,]", form)) or not all(
        re.fullmatch(r"\d{1,9}", part) for part in parts
    ):
        raise BadParameter(f"'{text}' is not of the form {form}")
    return [int(part) for part in parts]
