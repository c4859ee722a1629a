"""The machine's multiply-add peak: a loop that touches no memory, on every thread."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from upscale.engines.cpu.emit import Code, Variable
from upscale.engines.cpu.jit import machine_code
from upscale.engines.cpu.numbers import FIXED, NumberFormat


@dataclass(frozen=True)
class PeakLoop:
    sums: int
    numbers: NumberFormat
    rounds: int = 50_000_000

    def emit(self, target):
        code = Code(1)
        vector, size, memory = (
            ir.VectorType(self.numbers.sum_type, target.lanes),
            4 * target.lanes,
            code.arguments[0],
        )
        a, b, *sums = ((memory + i * size).load(vector) for i in range(self.sums + 2))
        sums = [Variable(total) for total in sums]
        with code.count(0, self.rounds):
            for total in sums:  # a product that stayed the same would be taken out of the loop
                factor = total.value if self.numbers == FIXED else b
                total.value = self.numbers.multiply_add(target, a, factor, total.value)
        for i, total in enumerate(sums):
            (memory + i * size).store(total.value)
        return code.finish()


def peak_gflops(target, threads, numbers):
    loop = PeakLoop(target.registers * 3 // 4 + 1, numbers)
    run = ctypes.CFUNCTYPE(None, ctypes.c_int64)(machine_code(loop, target))
    memory = np.zeros((threads, loop.sums + 2, target.lanes), np.float32)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(3):
            started = time.perf_counter()
            list(pool.map(run, [own.ctypes.data for own in memory]))
            times.append(time.perf_counter() - started)
    return (
        threads
        * loop.rounds
        * loop.sums
        * target.lanes
        * 2
        * loop.numbers.per_lane
        / min(times)
        / 1e9
    )
