"""What several test files need."""

import json
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import pyvips
from PIL import Image

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "golden"
SHARED = ROOT.parent / "shared"
COMMAND = str(Path(sysconfig.get_path("scripts"), "upscale"))
SAMPLE = np.asarray(Image.open(ROOT / "samples" / "astronaut.png"))
PHOTO = SAMPLE[40:72, 88:136]


def needs_shared(folder):
    return pytest.mark.skipif(
        not (SHARED / folder).is_dir(), reason=f"needs other people's files in ../shared/{folder}"
    )


def upscale(*args, status=0, **options):
    """Run the installed command."""
    options.setdefault("encoding", "utf-8")
    done = subprocess.run([COMMAND, *map(str, args)], capture_output=True, timeout=300, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in str(done.stderr)
    return done


def rows(*args, **options):
    return json.loads(upscale(*args, "--json", **options).stdout)


def error(*args, status=1, **options):
    """The one line with which the command fails."""
    (line,) = [
        line
        for line in upscale(*args, status=status, **options).stderr.splitlines()
        if "to write" not in line
    ]
    assert line.startswith("error: ")
    return line


def save(name, pixels, **options):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def load(path, **options):
    """Through libvips, which shares no code with our writers."""
    return pyvips.Image.new_from_buffer(Path(path).read_bytes(), "", **options).numpy()


def files_in(folder):
    """Less the record of what made them, whose lines come in no fixed order."""
    return {
        p.relative_to(folder).as_posix(): p.read_bytes()
        for p in Path(folder).rglob("*")
        if p.is_file() and p.name != ".upscale-record"
    }


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b)


def reduced(pixels, scale):
    height, width = (side // scale for side in pixels.shape[:2])
    return pixels.reshape(height, scale, width, scale, *pixels.shape[2:]).mean((1, 3))


def random_weights(architecture):
    """With every bias and gate at work, which fresh weights leave at zero."""
    from upscale.training.growth import fresh_weights

    random = np.random.default_rng(1)
    return {
        name: (tensor + random.normal(0, 0.3 if "gate" in name else 0.01, tensor.shape)).astype(
            np.float32
        )
        for name, tensor in fresh_weights(architecture.network, 0).items()
    }


def tied_weights(architecture):
    import torch

    from upscale.training.ties import Ties

    ties = Ties(architecture.network, torch.device("cpu"))
    return {
        name: ties.tied(name, torch.tensor(tensor)).numpy()
        for name, tensor in random_weights(architecture).items()
    }


def reference(architecture, weights, picture):
    """The whole picture at once through the torch module."""
    import torch

    from upscale.engines.torch_module import evaluate

    tensors = {name: torch.tensor(tensor) for name, tensor in weights.items()}
    return evaluate(architecture.network, tensors, torch.tensor(picture)[None])[0].numpy()
