"""The programs for one set of weights: one for each part of the network and each format."""

from collections.abc import Iterator

from upscale.engines.cpu.calibration import Maps, Peaks, probe_picture, probed
from upscale.engines.cpu.fixed_point import OutOfRangeError, units_for
from upscale.engines.cpu.numbers import FIXED, FP32, NumberFormat
from upscale.engines.cpu.program import Program
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.widening import with_even_orbits
from upscale.engines.lowering import Step, lower
from upscale.networks import Network
from upscale.networks.operations import Node, Weights
from upscale.networks.symmetry import tied_convolutions


class Programs:
    def __init__(self, weights: Weights, target: Target) -> None:
        self._weights, self._target = weights, target
        self._made: dict[tuple[Network, NumberFormat], Program] = {}
        self._probed_maps: dict[Node, Maps] = {}

    def __iter__(self) -> Iterator[Program]:
        return iter(self._made.values())

    def get(self, network: Network, numbers: NumberFormat) -> Program:
        """A network that int16 does not suit gets fp32."""
        if (network, numbers) not in self._made:
            try:
                program = self._make(network, numbers)
            except OutOfRangeError:
                program = self.get(network, FP32)
            self._made[network, numbers] = program
        return self._made[network, numbers]

    def _make(self, network: Network, numbers: NumberFormat) -> Program:
        steps = self._steps(network, numbers)
        units = units_for(self._peaks(network, steps)) if numbers == FIXED else {}
        return Program(network, steps, self._target, numbers, units)

    def _steps(self, network: Network, numbers: NumberFormat) -> list[Step]:
        weights = self._weights
        if numbers == FIXED:
            wider = with_even_orbits(network, weights)
            if wider[0] is not network and tied_convolutions(*wider):
                network, weights = wider
        return lower(network, weights, copy_features=numbers != FP32)

    def _peaks(self, network: Network, steps: list[Step]) -> Peaks:
        inputs = [self._probed_map(node) for node in network.inputs]
        peaks, self._probed_maps[network.output] = probed(steps, inputs)
        return peaks

    def _probed_map(self, node: Node) -> Maps:
        if not node.sources:
            return {(0, 0): probe_picture()}
        if node not in self._probed_maps:
            self._peaks(Network(node), self._steps(Network(node), FIXED))
        return self._probed_maps[node]
