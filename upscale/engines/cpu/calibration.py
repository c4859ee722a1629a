"""How large each channel gets, found by running the steps in NumPy on a small, harsh picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.numbers import Floats
from upscale.engines.lowering import Load, Phase, Product, Read, Step, Store
from upscale.networks.graph import last_readers

Maps = dict[Phase, Floats]  # each is channels × height × width
Peaks = dict[Product, Floats]
_PATCH = 8
_USUAL_GAIN = 1.5  # a gate's lies between 1 and 2


def probe_picture() -> Floats:
    """Patches of full contrast, grey and coloured: noise, stripes, chequers, rings and strokes."""
    random, (y, x) = np.random.default_rng(0), np.indices((_PATCH, _PATCH))
    regular = [x % 2, (x + y) % 2, (x // 2 + y // 2) % 2, x * y % 3 > 0, x == y, y > 3]
    grey = [*regular, *(random.random(x.shape) < share for share in (0.15, 0.5, 0.85))]
    patches: list[NDArray[Any]] = [np.stack([pattern] * 3) for pattern in grey]
    patches += [random.random((3, *x.shape)) < share for share in (0.2, 0.5, 0.5, 0.8)]
    patches += [patches[i] ^ (np.arange(3) == i)[:, None, None] for i in range(3)]
    order = random.permutation(len(patches)).reshape(4, 4)
    harsh = np.block([[patches[index] for index in row] for row in order])
    # Rings that get finer outwards have soft edges of every width and direction, as photos do.
    y, x = np.indices((2 * _PATCH, 4 * _PATCH))
    phase = ((y - 5.3) ** 2 + (x - 9.6) ** 2) / 20
    colours = np.arange(3)[:, None, None] * (y > 1.3 * _PATCH)
    rings = (0.5 + 0.8 * np.sin(phase + 2 * colours)).clip(0, 1)
    return np.concatenate([harsh, rings, _strokes(random)], axis=1).astype(np.float32)


def _strokes(random: np.random.Generator) -> Floats:
    """As unsmoothed text has them, dark on light and light on dark, with clear paper around."""
    ink = np.zeros((2 * _PATCH, 2 * _PATCH), np.float32)
    for top, left, length in random.integers([3, 2, 2], [9, 10, 6], (4, 3)):
        ink[top : top + length, left] = ink[top + length, left : left + length] = 1
    return np.stack([np.hstack([ink, 1 - ink])] * 3)


def probed(steps: list[Step], inputs: Sequence[Maps]) -> tuple[Peaks, Maps]:
    """Each product's largest numbers, channel by channel, and the result."""
    maps: dict[Step, Floats] = {}
    peaks: Peaks = {}
    result: Maps = {}
    last = last_readers(steps, lambda step: (read.source for read in step.reads))
    for step in steps:
        match step:
            case Load():
                maps[step] = inputs[step.index][step.phase]
            case Store():
                result[step.phase] = maps[step.source]
            case Product():
                with np.errstate(all="ignore"):  # infinite peaks are refused later
                    maps[step], peaks[step] = _product(step, maps)
        for read in step.reads:
            if last[read.source] is step:
                maps.pop(read.source, None)
    return peaks, result


def _product(step: Product, maps: dict[Step, Floats]) -> tuple[Floats, Floats]:
    if step.depthwise:
        parts = [
            matrix[0, 0] * _gathered([_widened(read, step.channels)], maps)
            for read, matrix in step.terms.items()
        ]
        total = np.sum(parts, axis=0)
    else:
        total = np.tensordot(step.matrix, _gathered(list(step.terms), maps), 1)
    total += step.bias[:, None, None]
    if step.times:
        total *= maps.get(step.times, np.float32(_USUAL_GAIN))
    # A leaky ReLU is applied to 16-bit numbers, so those before it must fit too. A ReLU that the
    # probe hardly opens may open wider, the more so the larger its input is.
    before = 0 if step.slope is None else np.abs(total).max((1, 2)) * (1 if step.slope else 0.25)
    if step.slopes is not None:
        total += np.minimum(total, 0) * (step.slopes[:, None, None] - 1)
    elif step.slope is not None:
        np.maximum(total, total * np.float32(step.slope) if step.slope else 0, out=total)
    if step.plus:
        total += maps[step.plus]
    return total, np.maximum(np.abs(total).max((1, 2)), before)


def _widened(read: Read, count: int) -> Read:
    """A depthwise term names one group of channels, and stands for `count` of them."""
    return read._replace(channels=range(read.channels.start, read.channels.start + count))


def _gathered(reads: list[Read], maps: dict[Step, Floats]) -> Floats:
    height, width = maps[reads[0].source].shape[1:]
    if len(reads) == 1 and not (reads[0].dy or reads[0].dx):
        return maps[reads[0].source][reads[0].channels.start : reads[0].channels.stop]
    gathered = np.zeros((sum(len(read.channels) for read in reads), height, width), np.float32)
    first = 0
    for source, dy, dx, channels in reads:
        (to_rows, rows), (to_columns, columns) = _overlap(dy, height), _overlap(dx, width)
        part = maps[source][channels.start : channels.stop, rows, columns]
        gathered[first : first + len(channels), to_rows, to_columns] = part
        first += len(channels)
    return gathered


def _overlap(step: int, size: int) -> tuple[slice, slice]:
    """The places that read `step` further on without leaving the picture, and those they read."""
    return slice(max(-step, 0), size - max(step, 0)), slice(max(step, 0), size - max(-step, 0))
