"""Time whole commands and the Python interface, and measure their memory. Linux and macOS.

python benchmarks/commands.py [SECTION...]
"""

import io
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from upscale import Upscaler
from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.layout import Layout
from upscale.engines.cpu.numbers import FP32
from upscale.engines.cpu.schedule import Shape
from upscale.engines.cpu.workspace import Workspace
from upscale.images.description import FrameBands
from upscale.images.formats import format_named
from upscale.images.read import inspect
from upscale.jobs.pictures import outcome
from upscale.jobs.request import Request
from upscale.networks import PRESETS
from upscale.pipeline.enlarger import Settings
from upscale.pipeline.sizing import Goal
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model
from upscale.system.resources import usable_cores
from upscale.weights.manifest import BUNDLED

HERE = Path(__file__).resolve().parent
SAMPLE = np.asarray(Image.open(HERE.parent / "samples" / "astronaut.png"))
DEFAULT = "scnet-real"
COMMAND = Path(sysconfig.get_path("scripts"), "upscale")
# A small parent, since a child's peak memory starts from its parent's.
WATCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "
    "'darwin' else 1024))"
)


def picture(width, height, offset=0):
    """The sample, mirrored out to any size."""
    return np.pad(SAMPLE, ((0, height), (0, width + 256), (0, 0)), "symmetric")[
        :height, offset : offset + width
    ].copy()


def saved(name, pixels, **options):
    Image.fromarray(pixels).save(name, **options)
    return name


def best(action, turns=3):
    times = []
    for _ in range(turns):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def command(*args, turns=3, **options):
    return best(
        lambda: subprocess.run(
            [COMMAND, *map(str, args)], check=True, capture_output=True, **options
        ),
        turns,
    )


def job(source, *args, model=DEFAULT, **options):
    return command(source, "-m", model, "--device", "cpu", "--overwrite", *args, **options)


def start_up():
    yield "`upscale --help`", f"{command('--help', turns=5):.2f} s"
    yield "`upscale info`", f"{command('info', turns=5):.2f} s"
    source = saved("small.png", picture(128, 128))
    empty_cache = os.environ | {"XDG_CACHE_HOME": os.path.abspath("cache"), "HOME": os.getcwd()}
    yield "128×128, the first run, which compiles", f"{job(source, turns=1, env=empty_cache):.2f} s"
    yield "128×128", f"{job(source):.2f} s"


def threads():
    pixels, upscalers = (
        picture(640, 360),
        [Upscaler(device="cpu", threads=count) for count in (1, 2)],
    )
    one, two = np.min(
        [[best(lambda u=u: u(pixels), 1) for u in upscalers] for _ in range(3)], axis=0
    )
    yield "Two threads against one, 640×360", f"{one / two:.2f}x"


class WorkCounter(CpuEngine):
    """Adds up the multiply-adds in each tile's plan, and computes nothing."""

    done = needed = 0

    def run(self, network, tile, advance):
        program = self.programs.get(network, FP32)
        layout = Layout(program, Shape.of(tile, program, 1))
        steps = layout.place(Workspace(), tile, overflow=0)["records"][0]
        cost = program.work
        self.done += cost @ (
            (steps["bottom"] - steps["top"]) * (steps["right"] - steps["left"]) // 4
        )
        self.needed += cost.sum() * tile.keep.height * tile.keep.width
        tile.out[:] = 0


def overlap():
    for model in (DEFAULT, "scnet-t"):
        checkpoint = open_model(model).stored("run")[4].load()
        counter = WorkCounter(checkpoint.weights, 1)
        predictor = GraphPredictor(checkpoint.architecture.network, checkpoint.weights, counter)
        list(tiled(predictor, picture(1920, 1080), np.uint8))
        yield (
            f"Work spent on overlap, 1920×1080, {model}",
            f"{counter.done / counter.needed - 1:.1%}",
        )


def plain_script():
    source = saved("medium.png", picture(640, 360))
    script = [
        sys.executable,
        HERE / "plain_pytorch.py",
        BUNDLED / "scnet-t-x4.safetensors",
        source,
        "plain.png",
    ]
    theirs, ours = (
        best(lambda: subprocess.run(script, check=True), 2),
        job(source, "-o", "ours.png", model="scnet-t"),
    )
    results = [np.asarray(Image.open(name), int) for name in ("plain.png", "ours.png")]
    if np.abs(results[0] - results[1]).mean() > 0.5:
        sys.exit("the plain script's result differs from ours")
    yield (
        "640×360, scnet-t, against a plain PyTorch script",
        f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f}x",
    )


def formats():
    pixels, model = picture(640, 360), open_model(DEFAULT)
    source, result = Path(saved("source.png", pixels)), Upscaler(device="cpu")(pixels)
    for name in ("png", "jpg", "tif", "bmp", "webp", "avif", "jxl", "gif"):
        quality = 90 if name == "jxl" else 95 if name == "webp" else None
        request = Request(Goal(4), Settings(model), format=format_named(name), quality=quality)
        large = replace(outcome(inspect(source), request).picture, threads=usable_cores())
        writing = best(
            lambda large=large: large.format.write(io.BytesIO(), large, [FrameBands([result])])
        )
        whole = job(source, "-o", f"large.{name}", *["--quality", quality] * bool(quality), turns=2)
        yield f"640×360 to .{name}", f"{whole:.2f} s, of which writing is {writing / whole:.0%}"
    ours, pillows = (os.path.getsize(name) for name in ("large.png", saved("pillow.png", result)))
    yield "That PNG's size against Pillow's", f"{ours / pillows - 1:+.1%}"


def folder():
    os.mkdir("many")
    for index in range(300):
        saved(f"many/{index}.png", picture(128, 128, index % 256))
    large, upscaler = picture(1280, 720), Upscaler(device="cpu")
    rate, seconds = 1280 * 720 / best(lambda: upscaler(large), 2), job("many", turns=1)
    yield (
        "300 pictures of 128×128",
        f"{seconds:.1f} s: {300 * 128 * 128 / seconds / rate:.0%} of the large-picture rate",
    )
    small = picture(128, 128)
    yield (
        "`Upscaler` in a loop, 128×128",
        f"{128 * 128 / best(lambda: upscaler(small), 20) / rate:.0%} of the large-picture rate",
    )


def other_paths():
    pixels = picture(640, 360)
    cut_out = np.dstack([pixels, np.where(pixels[..., 0] > 100, 255, 0).astype(np.uint8)])
    frames = [Image.fromarray(picture(160, 90, offset)) for offset in range(16)]
    for name in ("moving.gif", "moving.webp"):
        frames[0].save(name, save_all=True, append_images=frames[1:], duration=50)
    plain = saved("plain.png", pixels)
    cases = {
        "RGB": [plain],
        "with alpha": [saved("alpha.png", cut_out)],
        "grey": [saved("grey.png", pixels[..., 1])],
        "16-bit grey": [saved("deep.png", pixels[..., 1].astype(np.uint16) * 257)],
        "`-s 1.5`": [plain, "-s", 1.5],
        "`-s 6`": [plain, "-s", 6],
        "as 16 frames of a GIF": ["moving.gif"],
        "as 16 frames of a WebP": ["moving.webp"],
    }
    for name, args in cases.items():
        yield f"640×360 {name}", f"{job(*args, turns=2):.2f} s"
    os.mkdir("truths")
    for index in range(100):
        saved(f"truths/{index}.png", picture(480, 320, index))
    seconds = command("score", "-d", "truths", "--device", "cpu", turns=2)
    yield "`score` on 100 pictures of 480×320, with bicubic", f"{seconds:.1f} s"


def busy_machine():
    """Beside one process that keeps a core busy."""
    frames = [Image.fromarray(picture(32, 32, offset)) for offset in range(200)]
    frames[0].save("tiny.gif", save_all=True, append_images=frames[1:], duration=50)
    frames = [Image.fromarray(picture(160, 120, offset)) for offset in range(40)]
    frames[0].save("small.webp", save_all=True, append_images=frames[1:], duration=50)
    sources = {
        "200 frames of 32×32": "tiny.gif",
        "40 frames of 160×120": "small.webp",
        "1280×720": saved("busy.png", picture(1280, 720)),
    }
    busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for name, source in sources.items():
            one, usual, many = (
                job(source, *args, turns=2) for args in (["--threads", 1], [], ["--threads", 64])
            )
            times = f"{usual:.2f} s; {one:.2f} s with one thread, {many:.2f} s with 64"
            yield f"Beside a busy process, {name}", times
    finally:
        busy.kill()


def large_pictures():
    """The engine alone, on sizes at which the other runtimes run out of memory."""
    pixels = picture(1920, 1080)
    for model in (DEFAULT, *PRESETS):
        upscaler = Upscaler(model, device="cpu")
        seconds = best(lambda upscaler=upscaler: upscaler(pixels), 1)
        yield f"`Upscaler` on 1920×1080, {model}", f"{seconds:.1f} s"


def memory():
    large = saved("large.png", picture(4000, 3000), compress_level=1)
    tenth = job(saved("tenth.png", picture(1265, 949)), turns=1)
    for kind in ("png", "jpeg"):
        args = [COMMAND, large, "--device", "cpu", "--format", kind, "--quiet"]
        started = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", WATCHER, *args]))
        seconds = time.perf_counter() - started
        yield f"4000×3000 to {kind}", f"{peak / 1e9:.2f} GB, {seconds:.0f} s"
        if kind == "png":
            yield "Ten times the pixels", f"{seconds / tenth:.1f} times the time"


SECTIONS = {
    s.__name__: s
    for s in (
        start_up,
        threads,
        overlap,
        plain_script,
        formats,
        folder,
        other_paths,
        busy_machine,
        large_pictures,
        memory,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SECTIONS.keys():
        sys.exit(f"no section is named {min(unknown)}; use {', '.join(SECTIONS)}")
    print("| What | Measured |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for section in sys.argv[1:] or SECTIONS:
            for what, measured in SECTIONS[section]():
                print(f"| {what} | {measured} |", flush=True)
