"""A network made ready for the kernels: all that does not depend on the size of a tile."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.kernels import GATHERED, RECORD, UNROLL, ProductKernel
from upscale.engines.cpu.lowering import GROUP, EdgeGain, Gain, Load, Product, Step, Store, lower
from upscale.engines.cpu.target import Target
from upscale.networks import Network
from upscale.networks.operations import Node, Weights

Table = NDArray[np.int64]
RECORD_TYPE = np.dtype([(name, np.int64) for name in RECORD])


@dataclass
class Usage:
    """How the later steps use one step's rows."""

    lag: int = 0
    last_reader: int = 0
    carried: int = 0  # rows at the foot of a band that later bands read
    margin: list[int] = field(default_factory=lambda: [0, 0, 0, 0])  # top, left, bottom, right
    fp32_planes: int = 0
    bf16_planes: int = 0


class Port(NamedTuple):
    """The Loads of one input, or the Stores of the output."""

    node: Node
    inward: bool
    steps: Table
    phases: Table


class Program:
    """Of n steps, step i has row table i for its own rows, and n + i for those of the caller."""

    def __init__(self, network: Network, weights: Weights, target: Target, bf16: bool) -> None:
        self.network, self.target, self._bf16 = network, target, bf16
        self.steps = lower(network, weights)
        self._index = {step: index for index, step in enumerate(self.steps)}
        self.ports = [self._port(node, index) for index, node in enumerate(network.inputs)]
        self.ports.append(self._port(network.output, None))
        self.gains = [(i, step) for i, step in enumerate(self.steps) if isinstance(step, Gain)]
        edges = [step for step in self.steps if isinstance(step, EdgeGain)]
        self.edges = (
            np.array([self._index[step] for step in edges], int),
            np.reshape([step.sides for step in edges], (-1, 2)),
            np.reshape([step.gains for step in edges], (-1, 2)),
        )
        self._usage = self._trace_usage()
        usage = list(self._usage.values())
        self.lag, self.last_reader, self.carried, self.margin = (
            np.array([getattr(use, name) for use in usage])
            for name in ("lag", "last_reader", "carried", "margin")
        )
        self.planes = np.array([use.fp32_planes + use.bf16_planes for use in usage])
        # Gains are written once for each tile, so they need no place among the moving rows.
        self.moving = np.array([isinstance(step, Product | Load) for step in self.steps])
        self.carried *= self.moving
        self.slots, self.slot_planes = self._assign_slots()
        self.records = np.zeros(len(self.steps), RECORD_TYPE)
        self._packed: dict[bytes, NDArray[np.uint32]] = {}
        tables = [
            self._prepare(step, record)
            for step, record in zip(self.steps, self.records, strict=True)
        ]
        self.entries = np.array([entry for table in tables for entry in table]).T.copy()
        self.records["entries"] = [len(table) for table in tables]
        self.records["first_entry"] = self.records["entries"].cumsum() - self.records["entries"]
        self.records["lag"], self.records["wait_step"] = self.lag, self.last_reader
        work = (self.records["entries"] * self.planes).cumsum()
        self.lifetime = (work[self.last_reader] - work) / work[-1]  # as a share of a band's time

    def _port(self, node: Node, input_index: int | None) -> Port:
        loads = [
            step for step in self.steps if isinstance(step, Load) and step.index == input_index
        ]
        steps: Sequence[Load | Store] = loads or [
            step for step in self.steps if isinstance(step, Store)
        ]
        return Port(
            node,
            bool(loads),
            np.array([self._index[s] for s in steps]),
            np.array([s.phase for s in steps]),
        )

    def _in_bf16(self, step: Step) -> bool:
        """The picture itself, and the skip that blends it, stay exact: bf16 would band them."""
        if not (self._bf16 and isinstance(step, Product)) or step.depthwise:
            return False
        return all(isinstance(r.source, Product) and r.source.channels > 3 for r in step.terms)

    def _trace_usage(self) -> dict[Step, Usage]:
        usage = {step: Usage(last_reader=index) for index, step in enumerate(self.steps)}
        for step in self.steps:
            usage[step].lag = max(
                (usage[r.source].lag + max(r.dy, 0) for r in step.reads), default=0
            )
        for step in reversed(self.steps):
            own = usage[step]
            paired = len(step.terms) if isinstance(step, Product) and self._in_bf16(step) else 0
            for number, (source, dy, dx, _) in enumerate(step.reads):
                use, planes = usage[source], _padded(source.channels, GROUP)
                use.last_reader = max(use.last_reader, self._index[step])
                use.carried = max(use.carried, own.lag - dy - use.lag)
                reach = (
                    margin + shift
                    for margin, shift in zip(own.margin, (-dy, -dx, dy, dx), strict=True)
                )
                use.margin = list(map(max, use.margin, reach))
                if number < paired:
                    use.bf16_planes = planes // 2
                else:
                    use.fp32_planes = planes
        return usage

    def _assign_slots(self) -> tuple[Table, int]:
        """Each step's place in a thread's scratch. The place freed last is still in the cache."""
        slots, total = np.zeros(len(self.steps), np.int64), 0
        free: dict[int, list[int]] = defaultdict(list)
        ending: dict[int, list[int]] = defaultdict(list)
        for index, planes in enumerate(self.planes.tolist()):
            if self.moving[index]:
                if not free[planes]:
                    free[planes].append(total)
                    total += planes
                slots[index] = free[planes].pop()
                ending[self.last_reader[index]].append(index)
            for done in ending[index]:
                free[self.planes[done]].append(slots[done])
        return slots, total

    def _prepare(self, step: Step, record: np.void) -> list[tuple[int, int, int, int]]:
        """Fill in the record, and list the step's addresses as (row table, dy, plane, dx)."""
        own, use = self._index[step], self._usage[step]
        entries = [(own, 0, 0, 0), (own, 0, use.fp32_planes, 0), (own, 0, 0, 0), (own, 0, 0, 0)]
        match step:
            case Gain() | EdgeGain():
                return []
            case Load():
                return [*entries, (len(self.steps) + own, 0, 0, 0)]
            case Store():
                return [(len(self.steps) + own, 0, 0, 0)] * GATHERED + [
                    (self._index[step.source], 0, 0, 0)
                ]
        assert isinstance(step, Product)
        entries[2:] = [
            (self._index[operand or step], 0, 0, 0) for operand in (step.times, step.plus)
        ]
        bf16, matrices = self._in_bf16(step), []
        # Reads that differ only in dx share cache lines. One of each goes first, to be prefetched.
        leading = {read._replace(dx=0): read for read in step.terms}.values()
        for read in dict.fromkeys([*leading, *step.terms]):
            (source, dy, dx, channels), matrix = read, step.terms[read]
            planes = channels
            if bf16:
                first = self._usage[source].fp32_planes
                planes = range(first + channels.start // 2, first + (channels.stop + 1) // 2)
                if channels.start % 2 or channels.stop % 2:
                    matrix = np.pad(matrix, ((0, 0), (channels.start % 2, channels.stop % 2)))
            entries += [(self._index[source], dy, plane, dx) for plane in planes]
            matrices.append(matrix)
            if len(matrices) == len(leading):
                record["prefetched"] = len(entries) - GATHERED
        entries += [entries[-1]] * (-(len(entries) - GATHERED) % UNROLL)
        wide = (
            self.target.registers >= 32 and step.channels % (2 * GROUP) == 0 and not step.depthwise
        )
        group = 2 * GROUP if wide else GROUP
        packed = _packed(
            step, np.ascontiguousarray(np.hstack(matrices)), len(entries) - GATHERED, group, bf16
        )
        packed = self._packed.setdefault(packed.tobytes(), packed)  # phases share most weights
        times, plus = step.times is not None, step.plus is not None
        kernel = ProductKernel(
            group, bf16, times, step.slope, plus, bool(use.fp32_planes), bool(use.bf16_planes)
        )
        record["kernel"] = address_of(kernel, self.target)
        record["weights"], record["groups"] = packed.ctypes.data, len(packed)
        record["source_pitch"] = group * step.depthwise
        record["times_pitch"] = not isinstance(step.times, EdgeGain)
        return entries


def _padded(count: int, multiple: int) -> int:
    return count + -count % multiple


def _packed(
    step: Product, matrix: NDArray[np.float32], planes: int, group: int, bf16: bool
) -> NDArray[np.uint32]:
    """For each group of outputs: its biases, then its weights in the order that they are used."""
    bits: NDArray[np.integer] = matrix.view(np.uint32)
    if bf16:
        rounded = (bits + 0x8000) >> 16
        bits = rounded[:, ::2] | rounded[:, 1::2] << 16
    if step.depthwise:
        bits = np.resize(bits, (step.channels, bits.shape[1]))
    table = np.zeros((_padded(step.channels, group), 1 + planes), np.uint32)
    table[: step.channels, 0] = step.bias.view(np.uint32)
    table[: step.channels, 1 : 1 + bits.shape[1]] = bits
    return table.reshape(-1, group, 1 + planes).transpose(0, 2, 1).copy()
