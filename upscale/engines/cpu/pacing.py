"""How many threads a tile should get on a machine that has other work.

The threads wait for each other at every step, so one that has lost its core holds up the rest.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_STARVED = 0.7  # of a core for each thread
# Times as long as the starved run, before all the threads are tried again. One alone may be chance.
_FIRST_PATIENCE, _PATIENCE = 0.5, 10
_LONGEST_WAIT = 10.0  # seconds
_SHORTEST_SIGN = 0.02  # seconds; clocks are too coarse to judge a shorter run by


class Pacing:
    def __init__(self, threads: int) -> None:
        self._most = self._granted = threads
        self._retry_at, self._patience = 0.0, _FIRST_PATIENCE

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
                self._retry_at = now + min(self._patience * seconds, _LONGEST_WAIT)
                self._patience = _PATIENCE
            elif threads == self._most:
                self._patience = _FIRST_PATIENCE
