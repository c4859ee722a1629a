"""Fetches a kernel's next tile while it multiplies. No hardware follows this many planes."""

from upscale.engines.cpu.emit import Operand, Value, Variable
from upscale.engines.cpu.finish import Finish
from upscale.engines.cpu.record import CACHE_LINE, GATHERED, pitch_of
from upscale.system.arithmetic import ceil_div


class Prefetcher:
    """In even shares over `rounds`, since a burst would stall on the cache's queue of misses.

    A share is some of the step's first entries, and `channels` of each row that `finish` uses.
    After a row's last tile comes the next row's first.
    """

    def __init__(
        self,
        step: dict[str, Value],
        finish: Finish,
        x: Value,
        width: int,
        rounds: Operand,
        channels: int,
    ) -> None:
        code, self._width = x.code, width
        in_this_row = x + width < step["right"]
        addresses = in_this_row.choose(code.arguments[1], code.arguments[2])
        self._x = in_this_row.choose(x + width, step["left"])
        self._entry = Variable(addresses + 8 * GATHERED)
        self._last_entry = self._entry.value + step["prefetched"] * 8
        self._share = (step["prefetched"] + rounds - 1) / rounds * 8
        self._rows = [
            (Variable(addresses.item(slot) + self._x), pitch_of(slot, step), ceil_div(channels, n))
            for slot, n in finish.rows.items()
        ]

    def fetch_a_share(self) -> None:
        stop = (self._entry.value + self._share).at_most(self._last_entry)
        with self._x.code.repeat(lambda: self._entry.value < stop):
            first = self._entry.value.load() + self._x
            # A tap to the side makes a tile straddle one more line.
            for offset in (0, *range(CACHE_LINE - 4, self._width + CACHE_LINE - 4, CACHE_LINE)):
                (first + offset).prefetch(to_write=False)
            self._entry.value += 8
        for plane, pitch, count in self._rows:
            for _ in range(count):
                for offset in range(0, self._width, CACHE_LINE):
                    (plane.value + offset).prefetch(to_write=False)
                plane.value += pitch
