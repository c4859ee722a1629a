"""A network as an ONNX model: float32, N×3×H×W in 0..1, of any height and width."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from upscale.networks import Network
from upscale.networks.graph import in_order
from upscale.networks.operations import Add, Conv, Enlarge, Gate, Multiply, Node, Offset, Weights
from upscale.system.errors import UpscaleError

_OPSET = helper.make_opsetid("", 17)


def to_onnx(network: Network, weights: Weights) -> onnx.ModelProto:
    return Graph(weights).model(network, {})


class Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]

    def model(self, network: Network, made: dict[Node, str]) -> onnx.ModelProto:
        """Add the operations that follow the maps already `made`, and finish."""
        names = made | {network.inputs[0]: "input"}
        for node in in_order([network.output], lambda node: () if node in made else node.sources):
            if node not in names:
                names[node] = self.add(node, [names[source] for source in node.sources])
        self.nodes[-1].output[0] = "output"

        def picture(name: str) -> list[onnx.ValueInfoProto]:
            shape: list[str | int] = ["batch", 3, f"{name}_height", f"{name}_width"]
            return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]

        read = {name for node in self.nodes for name in node.input}
        constants = [tensor for tensor in self.constants if tensor.name in read]
        body = helper.make_graph(
            self.nodes, "upscale", picture("input"), picture("output"), constants
        )
        # The oldest file version that holds these operators, so that older runtimes open it too.
        version = helper.find_min_ir_version_for([_OPSET])
        return helper.make_model(
            body, opset_imports=[_OPSET], ir_version=version, producer_name="upscale"
        )

    def add(self, node: Node, sources: list[str]) -> str:
        x = sources[0]
        match node:
            case Conv():
                if node.size == 1 and node.radius:
                    x = self.shift(node, x, node.sources[0].channels)
                tensors = [name for name in node.shapes if name != node.slopes]
                x = self.op(
                    "Conv", x, *tensors, kernel_shape=[node.size] * 2, pads=[node.size // 2] * 4
                )
                if node.slopes:
                    slopes = self.constant(self.weights[node.slopes][:, None, None])
                    return self.op("PRelu", x, slopes)
                return self.activation(x, node.slope)
            case Enlarge(method="pixelshuffle"):
                return self.op("DepthToSpace", x, blocksize=node.factor, mode="CRD")
            case Enlarge():
                mode = "linear" if node.method == "bilinear" else "nearest"
                return self.op(
                    "Resize", x, "", self.constant([1, 1, node.factor, node.factor]), mode=mode
                )
            case Add():
                return self.op("Add", *sources)
            case Multiply():
                return self.op("Mul", *sources)
            case Offset():
                return self.op("Add", x, self.constant(node.amount))
            case Gate():
                logit = self.op(
                    "Conv", self.op("GlobalAveragePool", x), *node.shapes, kernel_shape=[1, 1]
                )
                gain = self.op("Add", self.op("Sigmoid", logit), self.constant(1))
                return self.activation(self.op("Mul", x, gain), node.slope)
        raise UpscaleError(f"the ONNX export has no {type(node).__name__}")

    def shift(self, node: Conv, x: str, channels: int) -> str:
        """As a fixed depthwise convolution, which runtimes run faster than slices."""
        radius, side = node.radius, 2 * node.radius + 1
        kernel = np.zeros((channels, 1, side, side))
        for dy, dx, group in node.taps:
            kernel[group, 0, radius + dy, radius + dx] = 1
        return self.op(
            "Conv",
            x,
            self.constant(kernel),
            group=channels,
            kernel_shape=[side] * 2,
            pads=[radius] * 4,
        )

    def activation(self, x: str, slope: float | None) -> str:
        if slope is None:
            return x
        return self.op("LeakyRelu", x, alpha=slope) if slope else self.op("Relu", x)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name
