"""The threads and memory for one call at a time. Making either costs more than a small tile."""

import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

from upscale.engines.cpu.workspace import Workspace

_Tasks = SimpleQueue[Callable[[], None] | None]


class Crew:
    """Not a ThreadPoolExecutor, which refuses work once the program's main thread has returned."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.workspace = Workspace()
        self._helpers: list[_Tasks] = []
        self._finished: SimpleQueue[None] = SimpleQueue()

    def start(self, helper: int, task: Callable[[], None]) -> None:
        if helper == len(self._helpers):
            tasks = _Tasks()
            threading.Thread(target=_serve, args=(tasks, self._finished), daemon=True).start()
            weakref.finalize(self, tasks.put, None)
            self._helpers.append(tasks)
        self._helpers[helper].put(task)

    def wait_for(self, helpers: int) -> None:
        for _ in range(helpers):
            self._finished.get()


def _serve(tasks: _Tasks, finished: SimpleQueue[None]) -> None:
    while task := tasks.get():
        task()
        del task  # it holds the crew, which could then never end
        finished.put(None)
