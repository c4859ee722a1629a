"""A gate's whole-picture mean, gathered tile by tile from the features before its convolution."""

import numpy as np
from numpy.typing import NDArray

from upscale.networks.operations import Conv, Enlarge, Gate, Weights
from upscale.system.errors import UpscaleError


class GateMean:
    """The gate reads `conv3x3(nearest(features))`, which is linear.

    So its mean follows from sums of the small features, and the large map is computed only once.
    A tap sees all of the enlarged map but one row and one column at the edge.
    """

    def __init__(self, gate: Gate, height: int, width: int) -> None:
        conv = gate.sources[0]
        nearest = conv.sources[0]
        linear = isinstance(conv, Conv) and conv.slope is None and conv.radius <= 1
        if not (linear and isinstance(nearest, Enlarge) and nearest.method == "nearest"):
            raise UpscaleError("a gate must follow a nearest enlargement and a convolution")
        assert isinstance(conv, Conv)
        self.gate, self.features = gate, nearest.sources[0]
        self._conv, self._factor = conv, nearest.factor
        self._height, self._width = height * self.features.scale, width * self.features.scale
        self._sums = np.zeros((3, 3, self.features.channels))  # indexed by dy + 1 and dx + 1

    def add(self, features: NDArray[np.float32], top: int, left: int) -> None:
        columns = self._seen_by_taps(features, top, self._height).astype(np.float64)
        self._sums += self._seen_by_taps(columns.swapaxes(0, 1), left, self._width).swapaxes(0, 1)

    def gain(self, weights: Weights) -> NDArray[np.float32]:
        means = self._sums / (self._height * self._width)
        gathered = np.concatenate(
            [means[dy + 1, dx + 1, channels] for dy, dx, channels in self._conv.taps]
        )
        mean = self._conv.matrix(weights) @ gathered + self._conv.biases(weights)
        name = self.gate.name
        logit = weights[f"{name}.weight"][:, :, 0, 0] @ mean + weights[f"{name}.bias"]
        gain: NDArray[np.float32] = (1.5 + np.tanh(logit / 2) / 2).astype(np.float32)  # 1 + sigmoid
        return gain

    def _seen_by_taps(
        self, lines: NDArray[np.floating], start: int, size: int
    ) -> NDArray[np.floating]:
        """The sum along the first axis, as the taps at -1, 0 and +1 see it."""
        sums = np.stack([lines.sum(axis=0)] * 3)
        if start + len(lines) == size:
            sums[0] -= lines[-1] / self._factor
        if start == 0:
            sums[2] -= lines[0] / self._factor
        return sums
