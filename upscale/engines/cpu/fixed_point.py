"""The numbers that put a network into 16-bit integers.

Each channel of each map has a *unit*: what one level of it is worth. Units come from the peaks on
a probe picture, with room to spare. A kernel reports any result that does not fit, and the tile is
then computed in fp32. No 32-bit sum can overflow, because the weights are scaled for the largest
operands that there can be.
"""

from typing import NamedTuple

import numpy as np

from upscale.engines.cpu.calibration import Peaks
from upscale.engines.cpu.method import Method
from upscale.engines.cpu.numbers import FIXED, INT16_LIMIT, Bits, Floats
from upscale.engines.lowering import Product, Step
from upscale.networks.symmetry import Indices

Units = dict[Step, Floats]
# Times the probe's peak. A product of two maps overshoots by its factors' product.
_ROOM, _ROOM_AFTER_A_PRODUCT, _ROOM_OF_A_PRODUCT = 2, 3, 5
_LEAST_USE = 1 / 32  # of its range, by a map's middling channel
_MOST_SUM = 2**31 - 1
_MOST_ROUNDING = 2  # that a weight gains from the rounding of its transform's factors
_LEAST_SHIFT, _MOST_SHIFT = 4, 20
_UNIT_BITS = 5


class OutOfRangeError(Exception):
    """This network's numbers do not suit 16 bits."""


class Scaled(NamedTuple):
    """A product in the units that its kernel counts in."""

    matrix: Floats
    bias: Floats
    constants: dict[str, Bits]


def units_for(peaks: Peaks) -> Units:
    """`peaks` is in the order of the steps."""
    if not all(np.isfinite(own).all() for own in peaks.values()):
        raise OutOfRangeError
    ranges = {step: _range(step, own) for step, own in peaks.items()}
    _equalise_orbits(ranges)
    units: Units = {}
    for step, own in ranges.items():
        units[step] = _coarse(own / np.float32(INT16_LIMIT), np.ceil)
        if step.plus and step.plus in units:
            # The addend's factor is then whole. Its error would add up from block to block.
            units[step] = units[step.plus] / _coarse(units[step.plus] / units[step], np.floor)
    return units


def scaled(step: Product, method: Method, units: Units) -> Scaled:
    finish, constants = method.finish, {}
    if finish.out_packed == FIXED:
        constants["per_unit"] = (1 / units[step]).view(np.uint32)
    if method.operands != FIXED:
        return Scaled(step.matrix, step.bias, constants)
    transform = method.transform
    share = transform.share if transform else 1
    limits = [transform.most_weight(read.dy) if transform else INT16_LIMIT for read in step.terms]
    most_weights = np.repeat(np.array(limits, "f"), [len(read.channels) for read in step.terms])
    inputs = np.hstack([units[r.source][r.channels.start : r.channels.stop] for r in step.terms])
    matrix = step.matrix * (inputs / np.float32(share))
    plus = units[step.plus] if finish.in_integers and step.plus else np.zeros_like(step.bias)
    sum_unit = _least_sum_unit(matrix, step.bias, plus, 2**15 * share, most_weights)
    if step.orbits:
        rows, columns = step.orbits
        sum_unit[rows] = sum_unit[rows].max(1, keepdims=True)
        if any(
            np.ptp(own, axis=1).any() for own in (inputs[columns], units[step][rows], plus[rows])
        ):
            raise OutOfRangeError  # only where a tied layer lies among untied ones
    if not finish.in_integers:
        constants["sum_unit"] = sum_unit.view(np.uint32)
        return Scaled(np.divide(matrix, sum_unit[:, None]), step.bias / sum_unit, constants)
    shift = np.minimum(np.floor(np.log2(units[step] / sum_unit)), _MOST_SHIFT)
    if shift.min() < _LEAST_SHIFT:
        raise OutOfRangeError
    sum_unit = units[step] / 2**shift
    own_half = 16 * (np.arange(step.channels, dtype=np.uint32) % 2)
    constants["plus_factor"] = np.rint(plus / sum_unit).astype(np.uint32) << own_half
    constants["shift"] = shift.astype(np.uint32)
    rounding = 2 ** (shift - 1)
    return Scaled(matrix / sum_unit[:, None], step.bias / sum_unit + rounding, constants)


def _range(step: Product, peaks: Floats) -> Floats:
    """A channel that the probe left quiet may not stay so, least of all behind a ReLU."""
    most = peaks.max() + np.float32(1e-9)
    own = np.full_like(peaks, most) if step.slope == 0 else np.sqrt(peaks * most)
    own = np.maximum(own, most / 8)
    if np.median(peaks / own) < _LEAST_USE:
        raise OutOfRangeError  # a few large channels would leave the others too few bits
    if _multiplies_maps(step):
        room = _ROOM_OF_A_PRODUCT
    elif any(_multiplies_maps(read.source) for read in step.terms):
        room = _ROOM_AFTER_A_PRODUCT
    else:
        room = _ROOM
    ranges: Floats = room * own
    return ranges


def _multiplies_maps(step: Step) -> bool:
    return isinstance(step, Product) and isinstance(step.times, Product)


def _least_sum_unit(
    matrix: Floats, bias: Floats, plus: Floats, most_operand: float, most_weights: Floats
) -> Floats:
    """For each row, the finest unit in which its weights fit, and its sum whatever the input."""
    sizes = np.abs(matrix)
    worst = sizes.sum(1) * most_operand + np.abs(bias) + plus * 2**15
    room = 0.999 * _MOST_SUM - _MOST_ROUNDING * matrix.shape[1] * most_operand - 2**_MOST_SHIFT
    if room < _MOST_SUM / 4:
        raise OutOfRangeError
    largest = np.maximum((sizes / most_weights).max(1), plus / INT16_LIMIT)
    least: Floats = np.maximum(worst / room, largest) + np.float32(1e-30)
    return least


def _equalise_orbits(ranges: Peaks) -> None:
    """Tied weights stay tied only if the four channels of each orbit have one unit."""
    sizes = np.array([step.channels for step in ranges])
    firsts: dict[Step, int] = dict(zip(ranges, sizes.cumsum() - sizes, strict=True))
    fours: list[Indices] = [np.zeros((0, 4), np.intp)]
    for step in ranges:
        if step.orbits:
            fours.append(firsts[step] + step.orbits.rows)
            if all(read.source in firsts for read in step.terms):
                inputs = np.hstack([firsts[r.source] + np.array(r.channels) for r in step.terms])
                fours.append(inputs[step.orbits.columns])
    flat, orbits = np.hstack([*ranges.values()]), np.vstack(fours).T.copy()
    while (flat[orbits] != (largest := flat[orbits].max(0))).any():
        for turn in orbits:
            np.maximum.at(flat, turn, largest)
    for step in ranges:
        ranges[step] = flat[firsts[step] : firsts[step] + step.channels]


def _coarse(numbers: Floats, rounded: np.ufunc) -> Floats:
    """With a few bits only, so that the last bits of the probe's arithmetic seldom matter."""
    fractions, exponents = np.frexp(numbers)
    coarse: Floats = np.ldexp(rounded(fractions * 2**_UNIT_BITS), exponents - _UNIT_BITS)
    return coarse
