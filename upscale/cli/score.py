"""`upscale score`."""

import csv
import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from upscale.cli import options
from upscale.cli.output import print_json, print_table, progress_bar, report
from upscale.system.errors import UsageError

if TYPE_CHECKING:
    from upscale.scoring.score import Score

EXAMPLES = [
    "upscale score --dataset Set5",
    "upscale score -d Set5 -d B100 -m scnet-t -m scffn -s 2 -s 4",
    "upscale score -d Set14 --results their_output/",
]
_PRINTING = "Printing"


def _dataset_names() -> list[str]:
    from upscale.scoring.datasets import ARCHIVES

    return list(ARCHIVES)


def score(
    datasets: Annotated[
        list[str],
        Option(
            "--dataset",
            "-d",
            metavar="NAME",
            autocompletion=_dataset_names,
            help="Set5, Set14, B100, Urban100, Manga109, or a folder. May be repeated.",
        ),
    ],
    models: options.Models = None,
    scales: Annotated[
        list[int] | None,
        Option(
            "--scale",
            "-s",
            min=2,
            metavar="N",
            help="May be repeated. Default: 4, or a checkpoint file's own.",
        ),
    ] = None,
    detail: options.Detail = None,
    ensemble: Annotated[
        bool, Option("--ensemble", help='Average the eight flips and turns: the papers\' "+" rows.')
    ] = False,
    jpeg: Annotated[
        int | None,
        Option(
            min=1,
            max=100,
            metavar="Q",
            help="Save the inputs as JPEG first, at this quality and 4:2:0.",
        ),
    ] = None,
    results: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, metavar="FOLDER", help="Score another tool's output."),
    ] = None,
    hub: options.Hub = None,
    per_image: Annotated[
        bool,
        Option("--per-image", help="Give each picture's scores too.", rich_help_panel=_PRINTING),
    ] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON.", rich_help_panel=_PRINTING)
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.", rich_help_panel=_PRINTING)] = False,
    device: options.Device = "auto",
    engine: options.Engine = "auto",
    precision: options.Precision = "fp32",
    tile: options.Tile = None,
    threads: options.Threads = None,
) -> None:
    """Measure PSNR and SSIM on benchmark sets, as papers do."""
    from upscale.jobs.upscaler import Upscaler
    from upscale.predictors.models import open_model
    from upscale.scoring import score as scoring
    from upscale.scoring.datasets import find_dataset

    if as_json and as_csv:
        raise UsageError("give --json or --csv, not both")
    if results and (len(datasets) > 1 or len(scales or []) > 1):
        raise UsageError("--results holds one data set at one scale; give one of each")
    compute: dict[str, Any] = {
        "engine": engine,
        "device": device,
        "precision": precision,
        "tile": tile,
        "threads": threads,
    }
    methods = [scoring.results_method(results, scales[0] if scales else 4)] if results else []
    for name in dict.fromkeys(models or ([] if results else [""])):
        for scale in dict.fromkeys(scales) if scales else [None]:
            model = open_model(name, scale, hub)
            plus = ensemble and bool(model.variants)
            asked = detail if model.variants else None  # bicubic is only the yardstick
            upscaler = Upscaler(model, scale, detail=asked, ensemble=plus, **compute)
            methods.append(scoring.model_method(upscaler, "+" * plus))
    if "bicubic" not in map(str.lower, models or []):
        methods += map(scoring.bicubic_method, {method.scale for method in methods})
    methods.sort(key=lambda method: method.scale)

    found = [find_dataset(word) for word in dict.fromkeys(datasets)]
    counts = [dataset.count() or 0 for dataset in found]
    with progress_bar(sum(counts) if all(counts) else None) as bar:
        scores = [
            row
            for dataset in found
            for row in scoring.score(dataset, methods, jpeg, lambda: bar(1))
        ]
    rows = [_row(row, per_image, jpeg) for row in scores]
    if as_json:
        print_json(_without_infinity(rows))
    elif as_csv:
        _print_csv(_flat(rows))
    else:
        _print_table(_flat(rows), per_image)
        report("")
        report(f"Protocol: Y channel of 8-bit results, less a border of the scale; {precision}.")
        saved = f", saved as JPEG {jpeg} with 4:2:0" if jpeg else ""
        report(f"Inputs: MATLAB bicubic, or the set's own{saved}.")
        if any(row["published_psnr"] for row in rows):
            report("Published figures are for the authors' weights, not ours.")


def _row(score: "Score", per_image: bool, jpeg: int | None) -> dict[str, Any]:
    from upscale.scoring.published import PICTURES, PUBLISHED

    key = score.method.name, score.method.scale, score.dataset.name
    whole_set = score.dataset.standard and len(score.images) == PICTURES[score.dataset.name]
    published = PUBLISHED.get(key) if whole_set and not jpeg else None
    row: dict[str, Any] = dict(zip(("model", "scale", "dataset"), key, strict=True))
    row |= {"psnr": score.psnr, "ssim": score.ssim, "images": len(score.images), "jpeg": jpeg}
    row |= {
        "published_psnr": published and published.psnr,
        "published_ssim": published and published.ssim,
    }
    return row | ({"per_image": [image._asdict() for image in score.images]} if per_image else {})


def _without_infinity(value: Any) -> Any:
    """A perfect result has an infinite PSNR, which JSON can give only as null."""
    if isinstance(value, list):
        return [_without_infinity(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_infinity(item) for key, item in value.items()}
    return None if value == math.inf else value


def _flat(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each picture as a row of its own, before the mean, whose `image` is empty."""
    flat = []
    for row in rows:
        images = row.pop("per_image", [])
        flat += [
            row | {"images": 1, "published_psnr": None, "published_ssim": None} | image
            for image in images
        ]
        flat.append(row | {"image": ""} if images else row)
    return flat


def _print_csv(rows: list[dict[str, Any]]) -> None:
    def no_formula(cell: object) -> object:
        # A spreadsheet would run such a name as a formula.
        return (
            f"'{cell}"
            if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
            else cell
        )

    for cells in [rows[0].keys(), *(map(no_formula, row.values()) for row in rows)]:
        line = io.StringIO()
        csv.writer(line).writerow(cells)  # it quotes only the line breaks that it ends rows with
        print(line.getvalue().removesuffix("\r\n"))


def _print_table(rows: list[dict[str, Any]], per_image: bool) -> None:
    def cells(row: dict[str, Any]) -> list[object]:
        figures = (("published_psnr", ".2f"), ("published_ssim", ".4f"))
        published = " / ".join(format(row[key], form) for key, form in figures if row[key])
        names = [
            row["dataset"],
            f"x{row['scale']}",
            row["model"],
            *([row["image"] or "(mean)"] if per_image else []),
        ]
        return [*names, f"{row['psnr']:.2f}", f"{row['ssim']:.4f}", row["images"], published]

    names = ["Data set", "Scale", "Model", *["Image"] * per_image]
    print_table(
        [*names, "PSNR", "SSIM", "Images", "Published"], [cells(row) for row in rows], len(names)
    )
