"""The docs and the layout cannot drift from the program."""

import ast
import os
import re

import pytest
from support import ROOT, upscale

from upscale.weights.manifest import own_manifest

COMMANDS = ["", "score", "info", "compare", "train", "export", "pull", "push"]
LAYERS = [
    {"__init__", "__main__", "cli"},
    {"training"},
    {"scoring"},
    {"jobs", "comparison"},
    {"upscaler"},
    {"alpha", "sizing"},
    {"tiling"},
    {"engines"},
    {"weights"},
    {"networks", "images"},
    {"atomic", "resources"},
    {"errors"},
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


def test_imports_run_one_way():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "upscale").rglob("*.py"):
        own = path.relative_to(ROOT / "upscale").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("upscale."):
                other = node.module.split(".")[1]
                assert (
                    other in (own, "cli")
                    if depth[other] == depth[own]
                    else depth[other] > depth[own]
                ), (path, other)
