"""How many threads a tile should get on a machine that has other work.

The threads wait for each other at every step, so one that has lost its core holds up the rest.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_STARVED = 0.7  # of a core for each thread
_PATIENCE = 10  # times as long as the starved run, before all the threads are tried again
_LONGEST_WAIT = 10.0  # seconds
_SHORTEST_SIGN = 0.02  # seconds; clocks are too coarse to judge a shorter run by


class Pacing:
    def __init__(self, threads: int) -> None:
        self._most = self._granted = threads
        self._retry_at = 0.0

    def threads(self) -> int:
        return self._most if time.monotonic() >= self._retry_at else self._granted

    @contextmanager
    def watching(self, threads: int) -> Iterator[None]:
        """The work within is on all these threads, and shows how many cores they really get."""
        started, used_before = time.monotonic(), time.process_time()
        yield
        now = time.monotonic()
        if threads > 1 and (seconds := now - started) > _SHORTEST_SIGN:
            cores = (time.process_time() - used_before) / seconds
            if cores < _STARVED * threads:
                self._granted = max(round(cores), 1)
                self._retry_at = now + min(_PATIENCE * seconds, _LONGEST_WAIT)
