"""The other runtimes, each in its fastest form, on an ONNX export of the same weights."""

import tempfile
from pathlib import Path

import ncnn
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


def with_ncnn(model, picture, threads, precision):
    """Upscayl's engine, for compact networks. It reads no ONNX, so we write its own two files."""
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    if not any(node.op_type == "PRelu" for node in model.graph.node):
        return None
    lines, numbers = ["Input input 0 1 whole", "Split split 1 2 whole input skip"], b""
    for node in model.graph.node:
        maps = [name for name in node.input if name and name not in constants]
        tensors = [constants[name] for name in node.input if name in constants]
        maps = ["skip"] if node.op_type == "Resize" else maps
        kind, settings, stored = _NCNN[node.op_type](node, *tensors)
        lines.append(
            f"{kind} {node.name} {len(maps)} 1 {' '.join(maps)} {node.output[0]} {settings}"
        )
        numbers += stored
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_bf16_storage = threads, precision == "bf16"
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = False
    with tempfile.TemporaryDirectory() as folder:
        layers, weights = Path(folder, "layers"), Path(folder, "weights")
        layers.write_text("\n".join(["7767517", f"{len(lines)} {len(lines) + 1}", *lines, ""]))
        weights.write_bytes(numbers)
        net.load_param(str(layers))
        net.load_model(str(weights))

    def run():
        extractor = net.create_extractor()
        extractor.input("whole", ncnn.Mat(picture[0]))
        return np.array(extractor.extract("output")[1])[None]

    return run


# Each gives a layer's kind, its numbered settings, and its part of the weights' file.
_NCNN = {
    "Conv": lambda node, weight, bias: (
        "Convolution",
        f"0={len(weight)} 1=3 4=1 5=1 6={weight.size}",
        bytes(4) + weight.tobytes() + bias.tobytes(),  # four zeros say fp32
    ),
    "PRelu": lambda node, slopes: ("PReLU", f"0={slopes.size}", slopes.tobytes()),
    "DepthToSpace": lambda node: ("PixelShuffle", f"0={node.attribute[0].i}", b""),
    "Resize": lambda node, scales: ("Interp", f"0=1 1={scales[2]} 2={scales[3]}", b""),
    "Add": lambda node: ("BinaryOp", "", b""),
}

_TORCH = {
    "Conv": lambda a, *inputs: functional.conv2d(
        *inputs, padding=a["kernel_shape"][0] // 2, groups=a.get("group", 1)
    ),
    "Relu": lambda a, x: x.relu_(),
    "LeakyRelu": lambda a, x: functional.leaky_relu_(x, a["alpha"]),
    "PRelu": lambda a, x, slopes: functional.prelu(x, slopes.flatten().to(x.dtype)),
    "Sigmoid": lambda a, x: x.sigmoid(),
    "Add": lambda a, x, y: x + y,
    "Mul": lambda a, x, y: x * y,
    "GlobalAveragePool": lambda a, x: x.mean((2, 3), keepdim=True),
    "DepthToSpace": lambda a, x: functional.pixel_shuffle(x, a["blocksize"]),
    "Resize": lambda a, x, _, scales: functional.interpolate(
        x, scale_factor=float(scales[2]), mode="bilinear" if a["mode"] == b"linear" else "nearest"
    ),
}

RIVALS = {
    "OpenVINO": with_openvino,
    "ONNX Runtime": with_onnx_runtime,
    "PyTorch": with_pytorch,
    "ncnn": with_ncnn,
}
CANNOT_BE_HELD = ("ONNX Runtime", "ncnn")  # to AVX2: they have no setting for it
