"""A network made ready for the kernels: all that does not depend on the size of a tile.

Each step gets a *record*, which names its kernel and weights, and a list of *entries*, from which
the wavefront works out the addresses of one row's planes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import UnsupportedError
from upscale.engines.cpu.copy_kernel import room_for
from upscale.engines.cpu.fixed_point import Units
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.numbers import Bits, NumberFormat
from upscale.engines.cpu.packing import Packed, Packer
from upscale.engines.cpu.panel_kernel import VECTORS, PanelKernel
from upscale.engines.cpu.record import BORDER, CACHE_LINE, GATHERED, RECORD
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.usage import Table, trace_usage
from upscale.engines.lowering import EdgeGain, Gain, Load, Product, Step, Store, assign_slots
from upscale.networks import Network
from upscale.networks.operations import Node
from upscale.system.arithmetic import rounded_up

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
        self,
        network: Network,
        steps: list[Step],
        target: Target,
        numbers: NumberFormat,
        units: Units,
    ) -> None:
        self.network, self.steps, self.target, self.numbers = network, steps, target, numbers
        reads = [read for step in self.steps for read in step.reads]
        if (farthest := max(max(abs(read.dy), abs(read.dx)) for read in reads)) > BORDER:
            raise UnsupportedError("fused", f"a layer that reads {farthest} pixels away")
        self._index = {step: index for index, step in enumerate(self.steps)}
        self._find_special_steps()
        self._plan_memory()
        self._prepare_steps(Packer(self.usage, units, target))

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
        self.usage = trace_usage(self.steps, self.numbers)
        usage = list(self.usage.values())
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

    def _prepare_steps(self, pack: Packer) -> None:
        self.records = records = np.zeros(len(self.steps), RECORD_TYPE)
        self.work = np.ones(len(self.steps))  # each step's multiply-adds for a pixel
        self.panel_bytes = room_for(self.network.output.channels)  # the most that a kernel needs
        self.fewest_vectors = VECTORS  # that the kernels make at once
        self._weights: dict[bytes, Bits] = {}
        lists = [np.array(self._first_entries(step), int).reshape(-1, 4) for step in self.steps]
        for index, (step, use) in enumerate(self.usage.items()):
            if isinstance(step, Product) and use.method:
                packed = pack(step, use.method)
                self._enter(index, step, packed)
                lists[index] = np.vstack([lists[index], packed.entries])
        self.entries = np.vstack(lists).T.copy()
        records["entries"] = [len(entries) for entries in lists]
        self.table_bytes = rounded_up(8 * int(records["entries"].max()), CACHE_LINE)
        records["first_entry"] = records["entries"].cumsum() - records["entries"]
        records["lag"], records["wait_step"] = self.lag, self.last_reader
        done = self.work.cumsum()
        self.lifetime = (done[self.last_reader] - done) / done[-1]  # as a share of a band's time

    def _first_entries(self, step: Step) -> list[Entry]:
        """In the order that `record` names. Those that a product gathers are still to come."""
        own, callers = self._index[step], Entry(len(self.steps) + self._index[step])
        outputs = [Entry(own), Entry(own, plane=self.usage[step].fp32_planes)]
        match step:
            case Load():
                return [*outputs, Entry(own), Entry(own), callers]
            case Store():
                return [callers] * GATHERED + [Entry(self._index[step.source])]
            case Product():
                times, plus = (self._index[other or step] for other in (step.times, step.plus))
                method = self.usage[step].method
                packed_plus = method and method.finish.in_integers
                plane = self.usage[self.steps[plus]].fp32_planes if packed_plus else 0
                return [*outputs, Entry(times), Entry(plus, plane=plane)]
        return []  # a gain, which the layout fills in

    def _enter(self, index: int, step: Product, packed: Packed) -> None:
        record, kernel = self.records[index], packed.kernel
        # Phases often have the same weights, and then share their place in the cache.
        weights = self._weights.setdefault(packed.weights.tobytes(), packed.weights)
        record["kernel"] = address_of(kernel, self.target)
        record["weights"], record["groups"] = weights.ctypes.data, len(weights)
        record["prefetched"] = packed.prefetched
        record["times_pitch"] = not isinstance(step.times, EdgeGain)  # that has one plane for all
        self.work[index] = packed.multiply_adds
        if isinstance(kernel, PanelKernel):
            self.panel_bytes = max(self.panel_bytes, kernel.panel_bytes(self.target))
            self.fewest_vectors = max(self.fewest_vectors, VECTORS * kernel.transform.span)
        else:
            record["source_pitch"] = kernel.group * step.depthwise
