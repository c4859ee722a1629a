"""A network made ready for the kernels: all that does not depend on the size of a tile."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.jit import Kernel, address_of
from upscale.engines.cpu.kernels import GATHERED, RECORD, UNROLL, ProductKernel, paired_weights
from upscale.engines.cpu.lowering import (
    GROUP,
    EdgeGain,
    Gain,
    Load,
    Product,
    Read,
    Step,
    Store,
    lower,
)
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.tied_kernel import TIED_SHARE, TiedKernel
from upscale.engines.cpu.workspace import rounded_up
from upscale.networks import Network
from upscale.networks.operations import Node, Weights

Table = NDArray[np.int64]
Entry = tuple[int, int, int, int]  # an address: row table, dy, plane, dx
RECORD_TYPE = np.dtype([(name, np.int64) for name in RECORD])


@dataclass
class Usage:
    """How the later steps use one step's rows."""

    lag: int = 0
    last_reader: int = 0
    carried: int = 0  # rows at the foot of a band that later bands read
    reach: int = 0  # how many rows away it is read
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
        self.lag, self.last_reader, self.carried, self.reach, self.margin = (
            np.array([getattr(use, name) for use in usage])
            for name in ("lag", "last_reader", "carried", "reach", "margin")
        )
        self.planes = np.array([use.fp32_planes + use.bf16_planes for use in usage])
        # Gains are written once for each tile, so they need no place among the moving rows.
        self.moving = np.array([isinstance(step, Product | Load) for step in self.steps])
        self.carried *= self.moving
        self.slots, self.slot_planes = self._assign_slots()
        self.records = np.zeros(len(self.steps), RECORD_TYPE)
        self._packed: dict[bytes, NDArray[np.uint32]] = {}
        self.panel_bytes = 0
        tables = [
            self._prepare(step, record)
            for step, record in zip(self.steps, self.records, strict=True)
        ]
        self.entries = np.array([entry for table in tables for entry in table]).T.copy()
        self.records["entries"] = [len(table) for table in tables]
        self.records["first_entry"] = self.records["entries"].cumsum() - self.records["entries"]
        self.records["lag"], self.records["wait_step"] = self.lag, self.last_reader
        shares = [
            TIED_SHARE if isinstance(step, Product) and step.orbits else 1 for step in self.steps
        ]
        self.work = self.records["entries"] * self.planes * shares  # roughly, for each pixel
        work = self.work.cumsum()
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
        if not (self._bf16 and isinstance(step, Product)) or step.depthwise or step.orbits:
            return False
        sources = (read.source for read in step.terms)
        return all(isinstance(s, Product) and s.channels > 3 and not s.orbits for s in sources)

    def _trace_usage(self) -> dict[Step, Usage]:
        usage = {step: Usage(last_reader=index) for index, step in enumerate(self.steps)}
        for step in self.steps:
            usage[step].lag = max((usage[r.source].lag + abs(r.dy) for r in step.reads), default=0)
        for step in reversed(self.steps):
            own = usage[step]
            paired = len(step.terms) if isinstance(step, Product) and self._in_bf16(step) else 0
            for number, (source, dy, dx, _) in enumerate(step.reads):
                use, planes = usage[source], rounded_up(source.channels, GROUP)
                use.last_reader = max(use.last_reader, self._index[step])
                use.carried = max(use.carried, own.lag + abs(dy) - use.lag)
                use.reach = max(use.reach, abs(dy))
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

    def _prepare(self, step: Step, record: np.void) -> list[Entry]:
        """Fill in the record, and list the step's addresses."""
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
        record["times_pitch"] = not isinstance(step.times, EdgeGain)
        return entries + (self._prepare_tied if step.orbits else self._prepare_plain)(step, record)

    def _prepare_tied(self, step: Product, record: np.void) -> list[Entry]:
        def planes(reads: Iterable[Read]) -> list[Entry]:
            return [(self._index[r.source], r.dy, c, r.dx) for r in reads for c in r.channels]

        assert step.orbits
        gathered, ahead = planes(step.terms), planes(_leading(step))
        rows, columns = step.orbits
        kernel = TiedKernel(
            len(rows), len(columns), self._bf16, bool(step.times), step.slope, bool(step.plus)
        )
        matrix = np.hstack(list(step.terms.values()))
        self._set_kernel(record, kernel, kernel.packed(matrix, step.bias, step.orbits, self.target))
        self.panel_bytes = max(self.panel_bytes, kernel.panel_bytes(self.target))
        record["prefetched"] = len(ahead)
        return ahead * (len(ahead) < len(gathered)) + [
            gathered[c] for c in columns.ravel().tolist()
        ]

    def _prepare_plain(self, step: Product, record: np.void) -> list[Entry]:
        use, bf16, leading = self._usage[step], self._in_bf16(step), _leading(step)
        entries: list[Entry] = []
        matrices = []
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
                record["prefetched"] = len(entries)
        entries += [entries[-1]] * (-len(entries) % UNROLL)
        wide = (
            self.target.registers >= 32 and step.channels % (2 * GROUP) == 0 and not step.depthwise
        )
        group = 2 * GROUP if wide else GROUP
        packed = _packed(step, np.ascontiguousarray(np.hstack(matrices)), len(entries), group, bf16)
        times, plus = step.times is not None, step.plus is not None
        kernel = ProductKernel(
            group, bf16, times, step.slope, plus, bool(use.fp32_planes), bool(use.bf16_planes)
        )
        self._set_kernel(record, kernel, packed)
        record["source_pitch"] = group * step.depthwise
        return entries

    def _set_kernel(self, record: np.void, kernel: Kernel, packed: NDArray[np.uint32]) -> None:
        packed = self._packed.setdefault(packed.tobytes(), packed)  # phases share most weights
        record["kernel"] = address_of(kernel, self.target)
        record["weights"], record["groups"] = packed.ctypes.data, len(packed)


def _leading(step: Product) -> list[Read]:
    """Reads that differ only in dx share cache lines, so only one of each is prefetched."""
    return list({read._replace(dx=0): read for read in step.terms}.values())


def _packed(
    step: Product, matrix: NDArray[np.float32], planes: int, group: int, bf16: bool
) -> NDArray[np.uint32]:
    """For each group of outputs: its biases, then its weights in the order that they are used."""
    bits = paired_weights(matrix) if bf16 else matrix.view(np.uint32)
    if step.depthwise:
        bits = np.resize(bits, (step.channels, bits.shape[1]))
    table = np.zeros((rounded_up(step.channels, group), 1 + planes), np.uint32)
    table[: step.channels, 0] = step.bias.view(np.uint32)
    table[: step.channels, 1 : 1 + bits.shape[1]] = bits
    return table.reshape(-1, group, 1 + planes).transpose(0, 2, 1).copy()
