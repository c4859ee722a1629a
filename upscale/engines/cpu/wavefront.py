"""The loop that each thread runs: every step, over bands of rows that it takes in turn.

A step works `lag` rows above the band's own place, so it needs only rows that this band or an
earlier one has made. Each thread therefore trails the one before it by a step or more. Nothing
is computed twice, and the number of threads cannot change a single bit.

A second half of the tile may run from the bottom up. Near the middle, the halves keep in step.
"""

from dataclasses import dataclass

from llvmlite import ir

from upscale.engines.cpu.emit import Code, Value, Variable
from upscale.engines.cpu.record import RECORD
from upscale.engines.cpu.target import Target

# `progress` counts each band's finished steps. Its entries are a cache line apart.
JOB = (
    *("records", "steps", "entries", "rows", "band_rows", "threads"),
    *("origin", "direction", "meeting", "other_progress"),
    *("progress", "cancelled", "sleep", "sleep_time", "table_bytes"),
)
PROGRESS_STRIDE = 8
_SPINS = 3_000  # some 50 µs, which is what a sleep costs; the other thread may need this very core


@dataclass(frozen=True)
class Wavefront:
    """`kernel(job, first band, stop band, room)`; `room` is for two rows' tables and a panel."""

    def emit(self, target: Target) -> str:
        code = Code(4)
        job, (first, stop, room) = code.fields(code.arguments[0], JOB), code.arguments[1:]

        def progress(band: Value, whose: str = "progress") -> Value:
            return job[whose] + band * (8 * PROGRESS_STRIDE)

        def wanted() -> Value:
            return job["cancelled"].acquire().equals(0)

        def wait(band: Value, step: Value, whose: str = "progress") -> None:
            spins = Variable(code.value(0))
            with (
                code.when(band > -1),
                code.repeat(lambda: (progress(band, whose).acquire() < step + 1) & wanted()),
            ):
                spins.value += 1
                if target.triple.startswith("x86"):
                    code.intrinsic("llvm.x86.sse2.pause", ir.VoidType())
                with code.when(spins.value > _SPINS):
                    job["sleep"].call(job["sleep_time"])

        with code.count(first, stop, job["threads"]) as band, code.count(0, job["steps"]) as index:
            record = job["records"] + index * (8 * len(RECORD))
            step = code.fields(record, RECORD)
            wait(band - 1, index)
            wait(band - step["wait_bands"], step["wait_step"])  # for the readers of rows it reuses
            top = band * job["band_rows"] - step["lag"]
            bottom = (top + job["band_rows"]).at_most(step["bottom"])
            with code.when((bottom > job["meeting"]) & (bottom > top)):
                wait(band, index - 1, "other_progress")
            start = top.at_least(step["top"])
            with code.when(wanted() & (start < bottom)):
                _make_rows(job, record, start, bottom, room)
            progress(band).release(index + 1)
        return code.finish()


def _make_rows(
    job: dict[str, Value], record: Value, start: Value, stop: Value, room: Value
) -> None:
    """Each row's addresses are listed one row early, so that its kernel can fetch them ahead."""
    code, step = record.code, record.code.fields(record, RECORD)
    entries = job["entries"] + step["first_entry"] * 16

    def table(place: Value) -> Value:
        return room + (place & 1) * job["table_bytes"]

    with code.count(start - 1, stop) as place:
        coming = (place + 1).at_most(stop - 1)
        with code.when(coming > place):
            rows = job["rows"] + (job["origin"] + coming * job["direction"]) * 8
            addresses = table(coming)
            with code.count(0, step["entries"]) as k:
                (addresses + k * 8).store(rows.item(entries.item(k * 2)) + entries.item(k * 2 + 1))
        with code.when(place > start - 1):
            step["kernel"].call(record, table(place), table(coming), room + job["table_bytes"] * 2)
