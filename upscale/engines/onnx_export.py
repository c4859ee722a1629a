"""A network as an ONNX model: float32, N×3×H×W in 0..1, of any height and width."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from upscale.networks import Network
from upscale.networks.operations import Add, Conv, Enlarge, Gate, Multiply, Node, Offset, Weights

_OPSET = helper.make_opsetid("", 17)


def to_onnx(network: Network, weights: Weights) -> onnx.ModelProto:
    graph = _Graph(weights)
    names = {network.inputs[0]: "input"}
    for node in network.nodes:
        names[node] = graph.add(node, [names[source] for source in node.sources])
    graph.nodes[-1].output[0] = "output"

    def picture(name: str) -> list[onnx.ValueInfoProto]:
        shape: list[str | int] = ["batch", 3, f"{name}_height", f"{name}_width"]
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]

    body = helper.make_graph(
        graph.nodes, "upscale", picture("input"), picture("output"), graph.constants
    )
    # The oldest file version that holds these operators, so that older runtimes open it too.
    version = helper.find_min_ir_version_for([_OPSET])
    return helper.make_model(
        body, opset_imports=[_OPSET], ir_version=version, producer_name="upscale"
    )


class _Graph:
    def __init__(self, weights: Weights) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]

    def add(self, node: Node, sources: list[str]) -> str:
        x = sources[0]
        match node:
            case Conv():
                if node.size == 1 and node.radius:
                    x = self._shift(node, x)
                x = self._op(
                    "Conv", x, *node.shapes, kernel_shape=[node.size] * 2, pads=[node.size // 2] * 4
                )
                return self._activation(x, node.slope)
            case Enlarge(method="pixelshuffle"):
                return self._op("DepthToSpace", x, blocksize=node.factor, mode="CRD")
            case Enlarge():
                mode = "linear" if node.method == "bilinear" else "nearest"
                return self._op(
                    "Resize", x, "", self._constant([1, 1, node.factor, node.factor]), mode=mode
                )
            case Add():
                return self._op("Add", *sources)
            case Multiply():
                return self._op("Mul", *sources)
            case Offset():
                return self._op("Add", x, self._constant(node.amount))
            case Gate():
                logit = self._op(
                    "Conv", self._op("GlobalAveragePool", x), *node.shapes, kernel_shape=[1, 1]
                )
                gain = self._op("Add", self._op("Sigmoid", logit), self._constant(1))
                return self._activation(self._op("Mul", x, gain), node.slope)
        raise NotImplementedError(type(node))

    def _shift(self, node: Conv, x: str) -> str:
        """As a fixed depthwise convolution, which runtimes run faster than slices."""
        channels, radius, side = node.sources[0].channels, node.radius, 2 * node.radius + 1
        kernel = np.zeros((channels, 1, side, side))
        for dy, dx, group in node.taps:
            kernel[group, 0, radius + dy, radius + dx] = 1
        return self._op(
            "Conv",
            x,
            self._constant(kernel),
            group=channels,
            kernel_shape=[side] * 2,
            pads=[radius] * 4,
        )

    def _activation(self, x: str, slope: float | None) -> str:
        if slope is None:
            return x
        return self._op("LeakyRelu", x, alpha=slope) if slope else self._op("Relu", x)

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name
