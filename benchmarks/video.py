"""Time videos through `Upscaler.enlarge_file`, and measure their memory and flicker.

python benchmarks/video.py [--model scnet-real] [speed memory screen flicker]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

import av
import numpy as np
from commands import COMMAND, WATCHER, picture
from PIL import Image

from upscale import Upscaler
from upscale.engines.cpu.engine import CpuEngine

FRAMES = 30


def clip(name, frames, quality=20):
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": str(quality)})
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return name


def panning(width, height, count):
    return (picture(width, height, 2 * number % 256) for number in range(count))


def timed(upscaler, source):
    """The seconds of the whole job, and of those the network's."""
    spans, run = [], CpuEngine.run

    def clocked(*args):
        started = time.perf_counter()
        run(*args)
        spans.append(time.perf_counter() - started)

    upscaler(picture(16, 16))  # prepares the weights
    CpuEngine.run = clocked
    try:
        return upscaler.enlarge_file(source, overwrite=True)["seconds"], sum(spans)
    finally:
        CpuEngine.run = run


def speed(model):
    source = clip("panning.mp4", panning(640, 360, FRAMES))
    for scale in (2, 4):
        upscaler = Upscaler(model, scale, device="cpu")
        seconds, _ = timed(upscaler, source)
        # The network alone, since in the job it shares the cores with the encoder.
        # Its best frame counts, or a busy moment here could make it seem longer than the job.
        frame = picture(640, 360)
        network = FRAMES * min(timeit.repeat(partial(upscaler, frame), number=1, repeat=10))
        outside = f"{1 - network / seconds:.0%} of the time outside the network"
        yield f"640×360 at x{scale}", f"{FRAMES / seconds:.1f} frames a second; {outside}"


def memory(model):
    for count in (150, 1500):
        source = clip(f"{count}.mp4", panning(96, 54, count))
        args = [COMMAND, source, "-m", model or "", "--device", "cpu", "--quiet"]
        peak = int(subprocess.check_output([sys.executable, "-c", WATCHER, *args]))
        yield f"Memory, {count:,} frames of 96×54 at x4", f"{peak / 1e6:.0f} MB"


def screen(model):
    def with_a_window(moving):
        frame = picture(640, 360)
        frame[100:190, 200:328] = moving  # a twentieth
        return frame

    upscaler = Upscaler(model, 2, device="cpu")
    _, whole = timed(upscaler, clip("panning.mp4", panning(640, 360, FRAMES)))
    for name, quality in (("lossless", 0), ("H.264 at CRF 20", 20)):
        frames = map(with_a_window, panning(128, 90, 2 * FRAMES))
        _, part = timed(upscaler, clip("screen.mp4", frames, quality))
        yield (
            f"A twentieth of 640×360 changes, {name}",
            f"{part / 2 / whole:.0%} of the network's time",
        )


def flicker(model):
    """The mean change of a pixel from one frame to the next, where only the noise moves."""
    still = np.asarray(Image.fromarray(picture(256, 256)).reduce(2))
    for noise in (2, 6):
        grain = np.random.default_rng(0).normal(0, noise, (10, *still.shape))
        source = clip("still.mp4", (still + grain).round().clip(0, 255).astype(np.uint8), 14)
        for scale in (2, 4):
            changes = []
            for name in (model, "bicubic"):
                output = Upscaler(name, scale).enlarge_file(source, overwrite=True)["output"]
                with av.open(output) as result:
                    frames = [frame.to_ndarray(format="gray") for frame in result.decode(video=0)]
                changes.append(np.abs(np.diff(np.array(frames, int), axis=0)).mean())
            yield (
                f"Flicker at x{scale}, noise of σ {noise}",
                "{:.2f} levels; bicubic {:.2f}".format(*changes),
            )


SECTIONS = {section.__name__: section for section in (speed, memory, screen, flicker)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--model", "-m")
    args = parser.parse_args()
    print("| What | Measured |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for section in args.sections or SECTIONS:
            for what, measured in SECTIONS[section](args.model):
                print(f"| {what} | {measured} |", flush=True)
