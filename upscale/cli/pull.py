"""`upscale pull`."""

from typing import Annotated

from typer import Argument

from upscale.cli import options
from upscale.cli.output import report

EXAMPLES = ["upscale pull --hub owner/repo", "upscale pull hf://owner/repo/my-x4.safetensors"]


def pull(
    names: Annotated[
        list[str] | None,
        Argument(metavar="MODEL", help="Default: every model in the manifest."),
    ] = None,
    models: options.Models = None,
    hub: options.Hub = None,
) -> None:
    """Download models ahead of time, or bring them up to date."""
    from upscale.weights.hub import SCHEME, HubFile, fetch
    from upscale.weights.models import locate, locate_model, manifest_of

    manifest = manifest_of(hub, refresh=True)
    for name in [*(names or []), *(models or [])] or manifest.models:
        if name.startswith(SCHEME):
            report(f"{name}  {fetch(HubFile.parse(name), refresh=True)}")
            continue
        model = locate_model(name, hub)
        for scale, stored in model.listed.items():
            for entry in stored.entry.files if stored.entry else ():
                report(f"{model.name} x{scale}  {locate(entry)}")
        if model.path:
            report(f"{model.name}  {model.path}")
