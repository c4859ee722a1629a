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
    has_int16: bool = False  # x86's instructions for 16-bit integers, on whole vectors
    int16_dot: bool = False  # one instruction multiplies them and adds to a sum

    @property
    def has_idle_adders(self) -> bool:
        """Whether two more pipes can add while two multiply."""
        return self.int16_dot and self.lanes == 16 and self.cpu == "znver5"


@cache
def host_target() -> Target:
    triple, features = binding.get_process_triple(), binding.get_host_cpu_features()
    if features.get("avx512f"):
        lanes, registers = 16, 32
    elif features.get("avx"):
        lanes, registers = 8, 16
    else:
        lanes, registers = 4, 16 if triple.startswith("x86") else 32
    wide = lanes == 16
    return Target(
        triple,
        binding.get_host_cpu_name(),
        features.flatten(),
        lanes,
        registers,
        bf16_dot=bool(features.get("avx512bf16")),
        has_int16=bool(features.get("avx512bw" if wide else "avx2")),
        int16_dot=bool(features.get("avx512vnni" if wide else "avxvnni")),
    )


def held_to_avx2(target: Target) -> Target:
    """As the processors that have nothing newer would run it."""
    return Target(target.triple, "haswell", "", 8, 16, bf16_dot=False, has_int16=True)
