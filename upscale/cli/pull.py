"""`upscale pull`."""

from typing import Annotated

from typer import Argument

from upscale.cli import options
from upscale.cli.output import report

EXAMPLES = ["upscale pull --hub owner/repo", "upscale pull hf://owner/repo/my.safetensors"]


def pull(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Default: every model in the manifest."),
    ] = None,
    models: options.Models = None,
    hub: options.Hub = None,
) -> None:
    """Download models ahead of time, or bring them up to date."""
    from upscale.weights.hub import SCHEME, HubFile, fetch
    from upscale.weights.models import find_model, locate, manifest_of

    manifest = manifest_of(hub, refresh=True)
    for name in [*(names or []), *(models or [])] or manifest.models:
        if name.startswith(SCHEME):
            report(f"{name}  {fetch(HubFile.parse(name), refresh=True)}")
            continue
        model = find_model(name, hub=hub)
        for scale, variant in model.variants.items():
            for place in map(locate, variant.entry.files) if variant.entry else [name]:
                report(f"{model.name} x{scale}  {place}")
