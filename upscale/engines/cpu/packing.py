"""A product made ready for its kernel: which kernel, its weights, and the planes that it reads."""

from typing import NamedTuple

import numpy as np

from upscale.engines.cpu.fixed_point import Scaled, Units, scaled
from upscale.engines.cpu.method import Method, in_lanes
from upscale.engines.cpu.numbers import Bits, Floats
from upscale.engines.cpu.panel_kernel import PanelKernel
from upscale.engines.cpu.product_kernel import UNROLL, ProductKernel
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.transforms import Fourier
from upscale.engines.cpu.usage import Table, Usage
from upscale.engines.lowering import GROUP, Product, Read, Step
from upscale.system.arithmetic import ceil_div, rounded_up


class Packed(NamedTuple):
    """`entries` has a row for each address: its step's number, dy, plane and dx."""

    kernel: ProductKernel | PanelKernel
    weights: Bits
    entries: Table
    prefetched: int  # of the first entries
    multiply_adds: float  # for each pixel, as really done


class Packer:
    def __init__(self, usage: dict[Step, Usage], units: Units, target: Target) -> None:
        self._usage, self._units, self._target = usage, units, target
        self._numbers = {step: number for number, step in enumerate(usage)}

    def __call__(self, step: Product, method: Method) -> Packed:
        product = scaled(step, method, self._units)
        if step.slopes is not None:
            product.constants["slope"] = step.slopes.view(np.uint32)
        constants = np.zeros((rounded_up(step.channels, GROUP), len(method.finish.constants)), "u4")
        for column, name in enumerate(method.finish.constants):
            constants[: step.channels, column] = product.constants[name]
        pack = self._for_a_panel if method.transform else self._plain
        return pack(step, method, product, constants)

    def _plain(self, step: Product, method: Method, product: Scaled, constants: Bits) -> Packed:
        ends = np.cumsum([len(read.channels) for read in step.terms])
        terms = dict(zip(step.terms, np.split(product.matrix, ends[:-1], axis=1), strict=True))
        leading = _leading(step)
        reads = list(dict.fromkeys([*leading, *terms]))  # those to prefetch come first
        planes = [self._planes(read, method) for read in reads]
        prefetched = sum(map(len, planes[: len(leading)]))
        padding = -sum(map(len, planes)) % UNROLL  # whose weights are zero
        entries = np.vstack([*planes, planes[-1][[-1] * padding]])
        per_lane = method.operands.per_lane
        matrix = np.hstack([_in_whole_lanes(terms[r], r.channels, per_lane) for r in reads])
        if step.depthwise:
            matrix = np.resize(matrix, (step.channels, matrix.shape[1]))
        roomy = self._target.registers >= 32 and not step.depthwise
        group = 2 * GROUP if roomy and step.channels % (2 * GROUP) == 0 else GROUP
        kernel = ProductKernel(group, method.operands, method.finish)
        weights = kernel.packed(matrix, product.bias, constants[: step.channels])
        return Packed(
            kernel, weights, entries, prefetched, len(constants) * len(entries) * per_lane
        )

    def _for_a_panel(
        self, step: Product, method: Method, product: Scaled, constants: Bits
    ) -> Packed:
        assert method.transform
        prefetched = np.vstack([self._planes(read, method) for read in _leading(step)])
        if isinstance(method.transform, Fourier):
            assert step.orbits
            channels, columns = map(in_lanes, step.orbits)
            weights, bias = product.matrix[channels[:, 0]][:, columns], product.bias
            planes = np.vstack([self._planes(read, method) for read in step.terms])
            per_lane = method.reads.per_lane
            entries = planes[columns[::per_lane].ravel() // per_lane]
        else:
            channels, spare = np.arange(len(constants))[:, None], len(constants) - step.channels
            # Plane by plane: the rows above, below and in the middle, which is `crossing`'s order.
            order, per_lane = [0, 2, 1], method.reads.per_lane
            taps = product.matrix.reshape(step.channels, 3, 3, -1, per_lane)[:, order]
            threes = taps.transpose(0, 3, 1, 4, 2).reshape(step.channels, -1, 3)
            weights = np.pad(threes, ((0, spare), (0, 0), (0, 0)))
            bias = np.pad(product.bias, (0, spare))
            by_row = np.stack([self._planes(read, method) for read in step.terms if not read.dx])
            entries = by_row[order].swapaxes(0, 1).reshape(-1, 4)
        rows, depth, _ = weights.shape
        kernel = PanelKernel(method.transform, rows, depth, method.operands, method.finish)
        packed = kernel.packed(weights, bias, constants, channels, self._target)
        if len(prefetched) < len(entries):  # where all are to be prefetched, they are listed once
            entries = np.vstack([prefetched, entries])
        work = rows * depth * method.transform.parts / method.transform.span
        return Packed(kernel, packed, entries, len(prefetched), work)

    def _planes(self, read: Read, method: Method) -> Table:
        per_lane = method.reads.per_lane
        first = self._usage[read.source].fp32_planes if per_lane > 1 else 0
        planes = np.arange(read.channels.start // per_lane, ceil_div(read.channels.stop, per_lane))
        entries = np.empty((len(planes), 4), np.int64)
        entries[:] = self._numbers[read.source], read.dy, first, read.dx
        entries[:, 2] += planes
        return entries


def _leading(step: Product) -> list[Read]:
    """Reads that differ only in dx share cache lines, so only one of each is prefetched."""
    return list({read._replace(dx=0): read for read in step.terms}.values())


def _in_whole_lanes(matrix: Floats, channels: range, per_lane: int) -> Floats:
    """With zeros for the channels that share a lane with the first or the last."""
    before, after = channels.start % per_lane, -channels.stop % per_lane
    return np.pad(matrix, ((0, 0), (before, after))) if before or after else matrix
