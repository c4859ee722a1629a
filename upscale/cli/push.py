"""`upscale push`."""

from typing import Annotated

from typer import Argument, Option

from upscale.cli import options
from upscale.cli.output import plural, report, report_warning

EXAMPLES = [
    "upscale push owner/repo my-x2.safetensors my-x4.safetensors",
    "upscale push owner/repo --public",
]


def push(
    repository: Annotated[
        str, Argument(metavar="OWNER/REPO", help="Created if it does not exist.")
    ],
    names: Annotated[
        list[str] | None,
        Argument(metavar="MODEL", help="Default: every model in the package."),
    ] = None,
    models: options.Models = None,
    scale: Annotated[
        int | None, Option("--scale", "-s", metavar="N", help="For a .pth that could be x2 or x3.")
    ] = None,
    public: Annotated[
        bool, Option("--public", help="Make a new repository public; otherwise it is private.")
    ] = False,
) -> None:
    """Upload checkpoints to the Hugging Face hub."""
    from upscale.predictors.models import open_model
    from upscale.weights import publish
    from upscale.weights.manifest import own_manifest

    found = [
        open_model(name, scale)
        for name in [*(names or []), *(models or [])] or own_manifest().models
    ]
    manifest, is_public = publish.push(
        repository, [(model.name, model.stored("upload")) for model in found], public
    )
    if public and not is_public:
        report_warning(f"{repository} exists, and stays private; its settings page can change that")
    report(
        f"{repository} ({'public' if is_public else 'private'}) now lists "
        f"{plural(len(manifest.checkpoints), 'checkpoint')}: "
        f"{', '.join(manifest.models)}"
    )
    report(f"Use them with: upscale photo.png --hub {repository} -m {manifest.default}")
