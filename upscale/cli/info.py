"""`upscale info`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from upscale.cli import options
from upscale.cli.output import print_json, print_table, report
from upscale.system.errors import UsageError

if TYPE_CHECKING:
    from upscale.networks import Network
    from upscale.predictors.base import Variant
    from upscale.predictors.models import Model

EXAMPLES = [
    "upscale info",
    "upscale info -m scnet-t -s 4 --layers",
    "upscale info -m my.safetensors --size 3840x2160",
]


def info(
    model: Annotated[
        str | None,
        Option("--model", "-m", metavar="MODEL", help="Detail this model or checkpoint file."),
    ] = None,
    scale: Annotated[
        int | None, Option("--scale", "-s", metavar="N", help="Only this scale.")
    ] = None,
    size: Annotated[
        str, Option(metavar="WxH", help="The output size that multiply-adds are counted for.")
    ] = "1280x720",
    layers: Annotated[bool, Option("--layers", help="Add a table of the layers.")] = False,
    hub: options.Hub = None,
    as_json: options.Json = False,
) -> None:
    """List the models, with their size, cost and scores."""
    from upscale.predictors.models import open_model
    from upscale.weights.models import manifest_of

    width, height = options.whole_numbers(size, "WxH")
    models = [
        open_model(name, scale, hub) for name in ([model] if model else manifest_of(hub).models)
    ]
    rows = [
        _row(found, variant, width * height, layers)
        for found in models
        for own_scale, variant in sorted(found.variants.items())
        if scale in (None, own_scale)
    ]
    if not rows:
        scales = ", ".join(
            f"x{own}" for own in sorted({own for found in models for own in found.variants})
        )
        raise UsageError(
            f"there are weights for {scales}, not x{scale}"
            if scales
            else f"{model} is plain interpolation, with no network"
        )
    if as_json:
        return print_json(rows)
    _print_summary(rows)
    report("")
    report(
        f"Work is for a {width}×{height} output; reach is in input pixels; scores are PSNR in dB."
    )
    for row in rows if model or layers else []:
        _print_detail(row)


def _row(model: "Model", variant: "Variant", output_pixels: int, layers: bool) -> dict[str, Any]:
    """What we cannot count in another library's model is None."""
    stored, contract = variant.stored, variant.contract
    input_pixels = output_pixels / contract.scale**2
    macs = round(contract.macs * input_pixels) if stored else None
    row: dict[str, Any] = {
        "model": model.name,
        "scale": contract.scale,
        "params": variant.parameters,
        "macs": macs,
        "flops": macs and 2 * macs,
        "reach": contract.margin if contract.exact else None,
        "file_size": stored.size if stored else model.path and model.path.stat().st_size,
        "architecture": dict(variant.facts),
        "scores": stored.entry.scores if stored and stored.entry else {},
        "detail": stored.default_detail if stored and stored.sharp else None,
    }
    if layers and stored:
        row["layers"] = _layers(stored.architecture.network, input_pixels)
    return row


def _layers(network: "Network", input_pixels: float) -> list[dict[str, Any]]:
    from upscale.networks.operations import Conv, Gate

    def kind(node: Conv | Gate) -> str:
        if isinstance(node, Gate):
            return "gate"
        return "shift, 1×1" if node.size == 1 and node.radius else f"{node.size}×{node.size}"

    return [
        {
            "name": node.name,
            "kind": kind(node),
            "inputs": node.sources[0].channels,
            "outputs": node.channels,
        }
        | {"scale": node.scale, "params": sum(map(math.prod, node.shapes.values()))}
        | {"macs": round(node.macs * input_pixels)}
        for node in network.nodes
        if isinstance(node, Conv | Gate)
    ]


def _print_summary(rows: list[dict[str, Any]]) -> None:
    from upscale.weights.manifest import SCORED_ON

    def cells(row: dict[str, Any]) -> list[object]:
        work = [f"{row[key] / 1e9:.1f}" if row[key] else "-" for key in ("macs", "flops")]
        scores = [
            f"{row['scores'][name]['psnr']:.2f}" if name in row["scores"] else "-"
            for name in SCORED_ON
        ]
        return [
            f"{row['model']} x{row['scale']}",
            f"{row['params']:,}" if row["params"] else "-",
            *work,
            row["reach"] or "-",
            f"{row['file_size'] / 1e6:.2f}",
            *scores,
        ]

    print_table(
        ["Model", "Parameters", "GMACs", "GFLOPs", "Reach", "MB", *SCORED_ON],
        [cells(row) for row in rows],
    )


def _print_detail(row: dict[str, Any]) -> None:
    report("")
    report(
        f"{row['model']}: "
        f"{', '.join(f'{key} {value}' for key, value in row['architecture'].items())}"
    )
    if row["detail"] is not None:
        report(f"  default detail {row['detail']:g}")
    for name, score in row["scores"].items():
        report(f"  {name}: PSNR {score['psnr']:.2f}, SSIM {score['ssim']:.4f}")
    if "layers" in row:
        cells = [
            [
                x["name"],
                x["kind"],
                x["inputs"],
                x["outputs"],
                f"x{x['scale']}",
                f"{x['params']:,}",
                f"{x['macs'] / 1e9:.3f}",
            ]
            for x in row["layers"]
        ]
        print_table(
            ["Layer", "Kind", "In", "Out", "At", "Parameters", "GMACs"], cells, text_columns=2
        )
