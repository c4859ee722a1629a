"""From a product's sums to its rows in memory: the factor, the activation and the addend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from upscale.engines.cpu.emit import FLOAT, INT, INT16, INT32, Code, Value, Variable
from upscale.engines.cpu.numbers import (
    FIXED,
    INT16_LIMIT,
    NumberFormat,
    pair_products,
    rounded_share,
    shifted_down,
)
from upscale.engines.cpu.record import OUT, OUT_PACKED, PLUS, TIMES, clear_right_border, pitch_of
from upscale.engines.cpu.target import Target

Constants = dict[str, Value]  # one channel's, each in every lane
Places = dict[int, list[Value]]  # by the slot of their row


@dataclass(frozen=True)
class Finish:
    times: bool
    slope: float | None
    prelu: bool
    plus: bool
    out: bool  # in fp32
    out_packed: NumberFormat | None  # for the products that read a narrower format
    from_integers: bool = False
    in_integers: bool = False  # no float is made on the way, and the addend is read as int16

    @property
    def together(self) -> int:
        """The neighbouring channels that are finished at once, since they share a lane."""
        return self.out_packed.per_lane if self.out_packed else 1

    @property
    def rows(self) -> dict[int, int]:
        """The rows that it reads or writes, by their slots, and the channels in a plane of each."""
        rows = {
            OUT: int(self.out),
            OUT_PACKED: self.together if self.out_packed else 0,
            TIMES: int(self.times),
            PLUS: self.plus * (2 if self.in_integers else 1),
        }
        return {slot: channels for slot, channels in rows.items() if channels}

    @property
    def constants(self) -> list[str]:
        """What it needs to know of each channel. These follow the weights, in this order."""
        wanted = {
            "shift": self.in_integers,
            "plus_factor": self.in_integers and self.plus,
            "sum_unit": self.from_integers and not self.in_integers,
            "slope": self.prelu,
            "per_unit": self.out_packed == FIXED and not self.in_integers,
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]


class Writer:
    """Emits a `Finish` within one kernel."""

    def __init__(self, code: Code, finish: Finish, step: dict[str, Value], target: Target) -> None:
        self._code, self._finish, self._step, self._lanes = code, finish, step, target.lanes
        self._rows = [code.arguments[1].item(slot) for slot in (OUT, OUT_PACKED, TIMES, PLUS)]

    @contextmanager
    def tile(self, x: Value, vectors: int) -> Iterator[None]:
        """Within, `write` serves these pixels."""
        zeros = self._code.value(0, ir.VectorType(INT16, 2 * self._lanes))
        self._x, self._peaks = x, [Variable(zeros) for _ in range(vectors)]
        yield
        if self._finish.out_packed == FIXED:
            self._report_overflow()

    def constants(self, address: Value, stride: int) -> Constants:
        kind = INT32 if self._finish.in_integers else FLOAT
        return {
            name: (address + index * stride).load(kind).spread(self._lanes)
            for index, name in enumerate(self._finish.constants)
        }

    def places(self, first: Value) -> Places:
        """Of the channels that go together from `first` on."""
        places = {}
        for slot, per_plane in self._finish.rows.items():
            pitch = pitch_of(slot, self._step)
            start = self._rows[slot] + self._x + (first >> per_plane - 1) * pitch
            places[slot] = [start + pitch * c for c in range(self._finish.together // per_plane)]
        return places

    def write(
        self, places: Places, constants: Sequence[Constants], totals: Sequence[Value], v: int
    ) -> None:
        """Finish vector `v` of the channels that go together."""
        finish, offset = self._finish, 4 * self._lanes * v
        places = {slot: [place + offset for place in own] for slot, own in places.items()}
        if finish.in_integers:
            places[OUT_PACKED][0].store(self._as_levels(places, constants, totals, v))
            return
        floats = [self._as_floats(places, c, constants[c], total) for c, total in enumerate(totals)]
        for place, result in zip(places.get(OUT, []), floats, strict=False):
            place.store(result)
        if finish.out_packed == FIXED:
            scaled = [own["per_unit"] * x for own, x in zip(constants, floats, strict=True)]
            places[OUT_PACKED][0].store(levels := FIXED.packed(scaled))
            self._watch(_magnitude(levels), v)
        elif finish.out_packed:
            places[OUT_PACKED][0].store(finish.out_packed.packed(floats))

    def clear_borders(self, channels: Value) -> None:
        if self._finish.out:
            clear_right_border(self._code, self._step, self._rows[OUT], channels)
        if self._finish.out_packed:
            planes = channels / self._finish.together
            clear_right_border(self._code, self._step, self._rows[OUT_PACKED], planes)

    def _as_levels(
        self, places: Places, constants: Sequence[Constants], totals: Sequence[Value], v: int
    ) -> Value:
        pairs = list(zip(totals, constants, strict=True))
        if self._finish.plus:  # each factor is zero in the other channel's half
            addends = places[PLUS][0].load(totals[0].type)
            pairs = [(t + pair_products(addends, own["plus_factor"]), own) for t, own in pairs]
        levels = FIXED.narrowed(*(shifted_down(total, own["shift"]) for total, own in pairs))
        slope = self._finish.slope
        if slope == 0:  # what saturates below zero is right all the same
            levels = levels.at_least(0)
        self._watch(levels if slope == 0 else _magnitude(levels), v)
        return levels.at_least(rounded_share(levels, slope)) if slope else levels

    def _as_floats(self, places: Places, channel: int, own: Constants, total: Value) -> Value:
        finish, vector = self._finish, ir.VectorType(FLOAT, self._lanes)
        if finish.from_integers:
            total = total.cast("sitofp", vector) * own["sum_unit"]
        if finish.times:
            total *= places[TIMES][channel].load(vector)
        if finish.prelu:  # a learned slope may be above 1
            total = (total > 0.0).choose(total, total * own["slope"], vector)
        elif finish.slope is not None:
            total = total.at_least(total * finish.slope if finish.slope else 0.0)
        return total + places[PLUS][channel].load(vector) if finish.plus else total

    def _watch(self, magnitudes: Value, v: int) -> None:
        self._peaks[v].value = self._peaks[v].value.unsigned_max(magnitudes)

    def _report_overflow(self) -> None:
        """Pixels that no later step needs do not count: they are made from stale memory."""
        code, step, lanes = self._code, self._step, self._lanes
        columns = code.wrap(ir.VectorType(INT32, lanes)(list(range(0, 4 * lanes, 4))))
        left, right = (
            (step[side] - self._x).cast("trunc", INT32).spread(lanes)
            for side in ("needed_left", "needed_right")
        )
        for v, peaks in enumerate(self._peaks):
            excess = (peaks.value.unsigned_max(INT16_LIMIT) - INT16_LIMIT).as_lanes(INT32)
            own = columns + 4 * lanes * v
            counts = (own + 1 > left) & (own < right)
            overflowed = counts.choose(excess, 0, excess.type).nonzero()
            with code.when(overflowed.cast("bitcast", ir.IntType(lanes)).nonzero()):
                step["overflow"].release(code.value(1, INT))


def _magnitude(levels: Value) -> Value:
    """As unsigned numbers, since the lowest has no opposite."""
    never_poison = levels.code.value(0, ir.IntType(1))
    name = f"llvm.abs.v{levels.type.count}i16"
    return levels.code.intrinsic(name, levels.type, levels, never_poison)
