"""`upscale export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from upscale.cli import options
from upscale.cli.output import report
from upscale.system.errors import UsageError, extra_module

EXAMPLES = ["upscale export -m scnet-l -s 4", "upscale export -m my.safetensors --out my.onnx"]


def export(
    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="MODEL",
            help="A model or a checkpoint file. Default: scnet-real.",
        ),
    ] = None,
    scale: Annotated[
        int | None,
        Option("--scale", "-s", metavar="N", help="Default: 4, or a checkpoint file's own."),
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Default: MODEL-x4.onnx.")
    ] = None,
    detail: options.Detail = None,
    overwrite: options.Overwrite = False,
    hub: options.Hub = None,
) -> None:
    """Write a model as ONNX, with free height and width."""
    extra_module("onnx", "export", "exporting")
    from upscale.jobs.safety import prepare_output
    from upscale.networks.onnx_export import to_onnx
    from upscale.predictors.models import open_model
    from upscale.system.files import atomic_file

    found = open_model(model, scale, hub)
    found.check_detail(detail)
    scale = found.default_scale if scale is None else scale
    if scale not in found.variants:
        raise UsageError(
            f"{found.name} has no network at x{scale}; `upscale info` lists what there is"
        )
    out = out or Path(f"{found.name}-x{scale}.onnx")
    checkpoint = found.stored("export")[scale].load(detail)
    prepare_output(out, [Path(found.source)], overwrite)
    with atomic_file(out, overwrite) as file:
        file.write(to_onnx(checkpoint.architecture.network, checkpoint.weights).SerializeToString())
    report(f"{found.name} x{scale} → {out}  input and output: float32 N×3×H×W, RGB in 0..1")
