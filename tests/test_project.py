"""The docs and the layout cannot drift from the program."""

import ast
import os
import re

import pytest
from support import ROOT, upscale

from upscale.weights.manifest import own_manifest

COMMANDS = ["", "score", "info", "compare", "train", "export", "pull", "push"]
# Each may import those after it.
LAYERS = [
    *("__main__", "cli", "training", "scoring", "jobs", "pipeline", "predictors", "engines"),
    *("weights", "networks", "video", "images", "system"),
]


def test_the_command_reference_equals_the_help():
    text = "# Commands\n\nThis page is the program's help. "
    text += "To renew it: `RENEW_DOCS=1 scripts/test -k reference`.\n"
    for command in COMMANDS:
        page = upscale(*command.split(), "--help", env=os.environ | {"COLUMNS": "80"}).stdout
        assert max(map(len, page.splitlines())) <= 80
        text += f"\n## {f'upscale {command}'.strip()}\n\n```text\n{page}```\n"
    reference = ROOT / "docs/commands.md"
    if os.environ.get("RENEW_DOCS"):
        reference.write_text(text, "utf-8")
    assert reference.read_text("utf-8") == text


@pytest.mark.parametrize(
    "example",
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL),
    ids=len,
)
def test_the_python_examples_run(example, photo):
    assert "assert " in example
    exec(example, {})


def test_the_model_card_has_the_manifests_scores():
    card = (ROOT / "docs/model-card.md").read_text("utf-8")
    for entry in own_manifest().checkpoints:
        scores = " | ".join(
            f"{score['psnr']:.2f} / {score['ssim']:.4f}" for score in entry.scores.values()
        )
        assert f"| x{entry.scale} | `{entry.model}` | {scores} |" in card


def imported_layers(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [f"{prefix}{alias.name}".split(".") for alias in node.names]
            yield from (path[1] for path in paths if path[0] == "upscale" and path[1:])


def test_every_form_of_import_is_seen():
    source = "import upscale.cli\nfrom upscale import jobs\nfrom upscale.video.codecs import CODECS"
    assert list(imported_layers(source)) == ["cli", "jobs", "video"]


def test_imports_run_one_way():
    for path in (ROOT / "upscale").rglob("*.py"):
        own = path.relative_to(ROOT / "upscale").parts[0].removesuffix(".py")
        if own != "__init__":  # which only names the public interface
            allowed = {*LAYERS[LAYERS.index(own) :], "__version__"}
            assert set(imported_layers(path.read_bytes())) <= allowed, path
