"""Turns kernels into machine code, and keeps that code on disk for the next run."""

import contextlib
import hashlib
import inspect
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import platformdirs
from llvmlite import binding

from upscale.engines.cpu.emit import ENTRY_POINT
from upscale.engines.cpu.target import Target
from upscale.networks import fourier
from upscale.system.files import atomic_file

_DIGEST_BYTES = 32
_loaded: list[Any] = []  # machine code lives as long as the LLVM engine that holds it


class Kernel(Protocol):
    """A frozen dataclass whose fields decide the code."""

    def __hash__(self) -> int: ...

    def emit(self, target: Target) -> str: ...


@cache
def address_of(kernel: Kernel, target: Target) -> int:
    return _linked(_cached_object(kernel, target), target)


def machine_code(kernel: Kernel, target: Target) -> int:
    """As `address_of`, for code that is of no use to another run."""
    return _linked(_compiled(kernel, target), target)


def _compiled(kernel: Kernel, target: Target) -> bytes:
    code: bytes = machine_for(target).emit_object(optimised_module(kernel, target))
    return code


def _linked(code: bytes, target: Target) -> int:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine_for(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _loaded.append(engine)
    return int(engine.get_function_address(ENTRY_POINT))


def machine_for(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=3, jit=True
    )


def optimised_module(kernel: Kernel, target: Target) -> Any:
    module = binding.parse_assembly(kernel.emit(target))
    module.verify()
    # The kernels are already shaped by hand; they only need their variables put in registers.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(
        module, binding.create_pass_builder(machine_for(target), binding.PipelineTuningOptions())
    )
    return module


def _cached_object(kernel: Kernel, target: Target) -> bytes:
    """The cache only saves time: a damaged entry is rebuilt, and an unwritable one is skipped."""
    key = hashlib.sha256(
        repr((kernel, target, _compiler_version(type(kernel)))).encode()
    ).hexdigest()
    path = platformdirs.user_cache_path("upscale") / "kernels" / key[:32]
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return entry[_DIGEST_BYTES:]
    code = _compiled(kernel, target)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


@cache
def _compiler_version(kind: type) -> str:
    """It changes with any source that a kernel of this kind is emitted by."""
    folders = {Path(__file__).parent, Path(inspect.getfile(kind)).parent}
    paths = [Path(fourier.__file__), *(path for folder in folders for path in folder.glob("*.py"))]
    sources = b"".join(path.read_bytes() for path in sorted(paths))
    return f"{binding.llvm_version_info} {hashlib.sha256(sources).hexdigest()}"
