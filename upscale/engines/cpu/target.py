"""What kind of vector code suits a processor."""

from dataclasses import dataclass
from functools import cache

from llvmlite import binding


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int  # 32-bit numbers in a vector
    registers: int
    bf16_dot: bool  # without the instruction, bf16 is emulated: the same numbers, more slowly

    @property
    def bf16_is_faster(self) -> bool:
        """Intel's cores issue the dot product no faster than two fp32 multiply-adds."""
        return self.bf16_dot and self.cpu.startswith("znver")


@cache
def host_target() -> Target:
    triple, features = binding.get_process_triple(), binding.get_host_cpu_features()
    if features.get("avx512f"):
        lanes, registers = 16, 32
    elif features.get("avx"):
        lanes, registers = 8, 16
    else:
        lanes, registers = 4, 16 if triple.startswith("x86") else 32
    bf16_dot = bool(features.get("avx512bf16"))
    return Target(
        triple, binding.get_host_cpu_name(), features.flatten(), lanes, registers, bf16_dot
    )
