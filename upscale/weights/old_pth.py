"""The files of torch before 1.6, as many ESRGAN models are. torch reads them only unsafely.

One is five pickles (a magic number, a version, the machine, the content, the storages' keys), and
then each storage's length and bytes.
"""

import pickle
import struct
from collections import OrderedDict
from io import BufferedReader
from typing import Any, NamedTuple

import torch

_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _View(NamedTuple):
    """Where a tensor lies in a storage."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _PlainData(pickle.Unpickler):
    """It imports nothing that the file names, and hands it no object of torch's."""

    def __init__(self, file: BufferedReader) -> None:
        super().__init__(file, encoding="utf-8")
        self.types: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name in _TYPES:
                return name
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda key, offset, shape, strides, *_: _View(key, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")

    def persistent_load(self, storage: Any) -> str:
        _, type_name, key, _device, _length, part_of_another = storage
        if part_of_another:
            raise pickle.UnpicklingError("a storage lies inside another")
        self.types[key] = _TYPES[type_name]
        return str(key)


def read_old_pth(file: BufferedReader) -> Any:
    """What was saved, with the tensors of its dictionaries on the CPU."""
    magic, _version, _machine = (_PlainData(file).load() for _ in range(3))
    if magic != _MAGIC:
        raise pickle.UnpicklingError("not a file of torch's")
    reader = _PlainData(file)
    content, keys = reader.load(), _PlainData(file).load()
    storages = {key: _next_storage(file, reader.types[key]) for key in keys}

    def with_tensors(value: Any) -> Any:
        if isinstance(value, _View):
            return storages[value.key].as_strided(value.shape, value.strides, value.offset)
        if isinstance(value, dict):
            return {name: with_tensors(inner) for name, inner in dict.items(value)}
        return value

    return with_tensors(content)


def _next_storage(file: BufferedReader, dtype: torch.dtype) -> torch.Tensor:
    (length,) = struct.unpack("<q", file.read(8))
    storage = torch.empty(length, dtype=dtype)
    if file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
        raise EOFError("a storage is cut short")
    return storage
