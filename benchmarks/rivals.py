"""The other runtimes, each in its fastest form, on an ONNX export of the same weights."""

import numpy as np
import onnx
import onnxruntime
import openvino
import torch
from torch.nn import functional


def with_openvino(model, picture, threads, precision):
    core = openvino.Core()
    network = core.read_model(model.SerializeToString())
    network.reshape(list(picture.shape))  # a fixed shape is faster than a free one
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision],
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer([picture], share_inputs=True, share_outputs=True)[0]


def with_onnx_runtime(model, picture, threads, precision):
    if precision != "fp32":
        return None  # it has no bf16 convolution on a CPU
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for name, size in zip(
        ("batch", None, "input_height", "input_width"), picture.shape, strict=True
    ):
        if name:
            options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"input": picture})[0]


def with_pytorch(model, picture, threads, precision):
    """Eager and channels last, on the export's operations: the shift is a depthwise 3×3."""
    torch.set_num_threads(threads)
    constants = {
        t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in model.graph.initializer
    }
    nodes = [
        (node, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute})
        for node in model.graph.node
    ]
    last_reader = {name: node.name for node, _ in nodes for name in node.input}
    image = torch.from_numpy(picture).contiguous(memory_format=torch.channels_last)

    @torch.inference_mode()
    @torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16")
    def run():
        values = constants | {"input": image, "": None}
        for node, attributes in nodes:
            inputs = [values[name] for name in node.input]
            values[node.output[0]] = _TORCH[node.op_type](attributes, *inputs)
            for name in node.input:
                if last_reader[name] == node.name:
                    del values[name]
        return np.asarray(values["output"].float())

    return run


_TORCH = {
    "Conv": lambda a, *inputs: functional.conv2d(
        *inputs, padding=a["kernel_shape"][0] // 2, groups=a.get("group", 1)
    ),
    "Relu": lambda a, x: x.relu_(),
    "LeakyRelu": lambda a, x: functional.leaky_relu_(x, a["alpha"]),
    "Sigmoid": lambda a, x: x.sigmoid(),
    "Add": lambda a, x, y: x + y,
    "Mul": lambda a, x, y: x * y,
    "GlobalAveragePool": lambda a, x: x.mean((2, 3), keepdim=True),
    "DepthToSpace": lambda a, x: functional.pixel_shuffle(x, a["blocksize"]),
    "Resize": lambda a, x, _, scales: functional.interpolate(
        x, scale_factor=float(scales[2]), mode="bilinear" if a["mode"] == b"linear" else "nearest"
    ),
}

RIVALS = {"OpenVINO": with_openvino, "ONNX Runtime": with_onnx_runtime, "PyTorch": with_pytorch}
