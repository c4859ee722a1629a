"""A network made ready for the kernels: all that does not depend on the size of a tile.

Each step gets a *record*, which names its kernel and weights, and a list of *entries*, from which
the wavefront works out the addresses of one row's planes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import UnsupportedError
from upscale.engines.cpu.jit import Kernel, address_of
from upscale.engines.cpu.kernels import BORDER, GATHERED, RECORD, UNROLL, ProductKernel
from upscale.engines.cpu.numbers import FP32, NumberFormat
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.tied_kernel import TIED_SHARE, TiedKernel
from upscale.engines.cpu.usage import Table, operand_format, trace_usage
from upscale.engines.lowering import (
    GROUP,
    EdgeGain,
    Gain,
    Load,
    Product,
    Read,
    Step,
    Store,
    assign_slots,
    lower,
)
from upscale.networks import Network
from upscale.networks.operations import Node, Weights
from upscale.system.arithmetic import ceil_div, rounded_up

RECORD_TYPE = np.dtype([(name, np.int64) for name in RECORD])


class Entry(NamedTuple):
    """An address, relative to the row that is being made.

    Of n steps, step i has row table i for its own rows, and n + i for those of the caller's array.
    """

    table: int
    dy: int = 0
    plane: int = 0
    dx: int = 0


class Port(NamedTuple):
    """The Loads of one input, or the Stores of the output."""

    node: Node
    inward: bool
    steps: Table
    phases: Table


class Edges(NamedTuple):
    """The EdgeGain steps, each with a side and a gain for its rows and then for its columns."""

    steps: Table
    sides: Table
    gains: NDArray[np.float64]


class Program:
    """Its arrays have an item for each step. Most are the fields of `Usage`."""

    def __init__(
        self, network: Network, weights: Weights, target: Target, numbers: NumberFormat
    ) -> None:
        self.network, self.target, self._numbers = network, target, numbers
        self.steps = lower(network, weights)
        reads = [read for step in self.steps for read in step.reads]
        if (farthest := max(max(abs(read.dy), abs(read.dx)) for read in reads)) > BORDER:
            raise UnsupportedError("fused", f"a layer that reads {farthest} pixels away")
        self._index = {step: index for index, step in enumerate(self.steps)}
        self._find_special_steps()
        self._plan_memory()
        self._prepare_steps()

    def _find_special_steps(self) -> None:
        loads = [step for step in self.steps if isinstance(step, Load)]
        self.ports = [
            self._port(node, [step for step in loads if step.index == index], inward=True)
            for index, node in enumerate(self.network.inputs)
        ]
        stores = [step for step in self.steps if isinstance(step, Store)]
        self.ports.append(self._port(self.network.output, stores, inward=False))
        self.gains = [(i, step) for i, step in enumerate(self.steps) if isinstance(step, Gain)]
        edges = [step for step in self.steps if isinstance(step, EdgeGain)]
        self.edges = Edges(
            np.array([self._index[step] for step in edges], int),
            np.reshape([step.sides for step in edges], (-1, 2)),
            np.reshape([step.gains for step in edges], (-1, 2)),
        )

    def _port(self, node: Node, steps: Sequence[Load | Store], inward: bool) -> Port:
        numbers = np.array([self._index[step] for step in steps])
        return Port(node, inward, numbers, np.array([step.phase for step in steps]))

    def _plan_memory(self) -> None:
        self._usage = trace_usage(self.steps, self._numbers)
        usage = list(self._usage.values())
        # Gains are written once for each tile, so they need no place among the moving rows.
        self.moving = np.array([isinstance(step, Product | Load) for step in self.steps])
        self.lag = np.array([use.lag for use in usage])
        self.last_reader = np.array([use.last_reader for use in usage])
        self.carried = np.array([use.carried for use in usage]) * self.moving
        self.reach = np.array([use.reach for use in usage])
        self.margin = np.array([use.margin for use in usage])
        self.planes = np.array([use.planes for use in usage])
        sizes = (self.planes * self.moving).tolist()
        slots, self.slot_planes = assign_slots(sizes, self.last_reader.tolist())
        self.slots = np.array(slots)

    def _prepare_steps(self) -> None:
        self.records = records = np.zeros(len(self.steps), RECORD_TYPE)
        self._packed: dict[bytes, NDArray[np.uint32]] = {}
        self.panel_bytes = 0  # the most scratch that a tied kernel needs
        lists = [self._prepare(*pair) for pair in zip(self.steps, records, strict=True)]
        self.entries = np.array([entry for entries in lists for entry in entries]).T.copy()
        records["entries"] = [len(entries) for entries in lists]
        records["first_entry"] = records["entries"].cumsum() - records["entries"]
        records["lag"], records["wait_step"] = self.lag, self.last_reader
        tied = np.array([isinstance(step, Product) and bool(step.orbits) for step in self.steps])
        # Roughly each step's work for a pixel, and the share of a band's time that its rows live.
        self.work = records["entries"] * self.planes * np.where(tied, TIED_SHARE, 1)
        done = self.work.cumsum()
        self.lifetime = (done[self.last_reader] - done) / done[-1]

    def _prepare(self, step: Step, record: np.void) -> list[Entry]:
        """Fill in the record, and list the step's addresses in the order that `kernels` names."""
        own, callers = self._index[step], Entry(len(self.steps) + self._index[step])
        outputs = [Entry(own), Entry(own, plane=self._usage[step].fp32_planes)]
        match step:
            case Load():
                return [*outputs, Entry(own), Entry(own), callers]
            case Store():
                return [callers] * GATHERED + [Entry(self._index[step.source])]
            case Product():
                record["times_pitch"] = not isinstance(step.times, EdgeGain)  # one plane for all
                operands = [Entry(self._index[other or step]) for other in (step.times, step.plus)]
                prepare = self._prepare_tied if step.orbits else self._prepare_plain
                return [*outputs, *operands, *prepare(step, record)]
        return []  # a gain, which the layout fills in

    def _prepare_tied(self, step: Product, record: np.void) -> list[Entry]:
        assert step.orbits
        rows, columns = step.orbits
        kernel = TiedKernel(
            len(rows), len(columns), self._numbers, bool(step.times), step.slope, bool(step.plus)
        )
        matrix = np.hstack(list(step.terms.values()))
        self._set_kernel(record, kernel, kernel.packed(matrix, step.bias, step.orbits, self.target))
        self.panel_bytes = max(self.panel_bytes, kernel.panel_bytes(self.target))
        gathered = [entry for read in step.terms for entry in self._planes_of(read, FP32)]
        by_orbit = [gathered[column] for column in columns.ravel().tolist()]
        # The kernel prefetches its first entries. Where that is all of them, they are listed once.
        prefetched = [entry for read in _leading(step) for entry in self._planes_of(read, FP32)]
        record["prefetched"] = len(prefetched)
        return by_orbit if len(prefetched) == len(gathered) else prefetched + by_orbit

    def _prepare_plain(self, step: Product, record: np.void) -> list[Entry]:
        use, operands = self._usage[step], operand_format(step, self._numbers)
        leading = _leading(step)
        reads = list(dict.fromkeys([*leading, *step.terms]))  # those to prefetch come first
        planes = [self._planes_of(read, operands) for read in reads]
        record["prefetched"] = sum(map(len, planes[: len(leading)]))
        entries = [entry for own in planes for entry in own]
        entries += [entries[-1]] * (-len(entries) % UNROLL)  # their weights are zero
        matrix = np.hstack([_in_whole_lanes(step.terms[r], r.channels, operands) for r in reads])
        roomy = self.target.registers >= 32 and not step.depthwise
        group = 2 * GROUP if roomy and step.channels % (2 * GROUP) == 0 else GROUP
        kernel = ProductKernel(
            group,
            operands,
            times=step.times is not None,
            slope=step.slope,
            plus=step.plus is not None,
            out=bool(use.fp32_planes),
            out_packed=self._numbers if use.packed_planes else None,
            prelu=step.slopes is not None,
        )
        weights = operands.packed_weights(np.ascontiguousarray(matrix))
        self._set_kernel(record, kernel, _by_group(step, weights, len(entries), group))
        record["source_pitch"] = group * step.depthwise
        return entries

    def _planes_of(self, read: Read, operands: NumberFormat) -> list[Entry]:
        first = 0 if operands == FP32 else self._usage[read.source].fp32_planes
        start = first + read.channels.start // operands.per_lane
        stop = first + ceil_div(read.channels.stop, operands.per_lane)
        table = self._index[read.source]
        return [Entry(table, read.dy, plane, read.dx) for plane in range(start, stop)]

    def _set_kernel(self, record: np.void, kernel: Kernel, packed: NDArray[np.uint32]) -> None:
        packed = self._packed.setdefault(packed.tobytes(), packed)  # phases share most weights
        record["kernel"] = address_of(kernel, self.target)
        record["weights"], record["groups"] = packed.ctypes.data, len(packed)


def _leading(step: Product) -> list[Read]:
    """Reads that differ only in dx share cache lines, so only one of each is prefetched."""
    return list({read._replace(dx=0): read for read in step.terms}.values())


def _in_whole_lanes(
    matrix: NDArray[np.float32], channels: range, operands: NumberFormat
) -> NDArray[np.float32]:
    """With zeros for the channels that share a lane with the first or the last."""
    before, after = channels.start % operands.per_lane, -channels.stop % operands.per_lane
    return np.pad(matrix, ((0, 0), (before, after))) if before or after else matrix


def _by_group(
    step: Product, weights: NDArray[np.uint32], planes: int, group: int
) -> NDArray[np.uint32]:
    """For each group of outputs: its biases, its weights in their order of use, and any slopes."""
    if step.depthwise:
        weights = np.resize(weights, (step.channels, weights.shape[1]))
    columns = 1 + planes + (step.slopes is not None)
    table = np.zeros((rounded_up(step.channels, group), columns), np.uint32)
    table[: step.channels, 0] = step.bias.view(np.uint32)
    table[: step.channels, 1 : 1 + weights.shape[1]] = weights
    if step.slopes is not None:
        table[: step.channels, -1] = step.slopes.view(np.uint32)
    return table.reshape(-1, group, columns).transpose(0, 2, 1).copy()
