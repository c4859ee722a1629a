"""Working on several items at once, in bounded memory."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def made_ahead[Item, Made](
    make: Callable[[Item], Made], items: Iterable[Item], threads: int
) -> Iterator[Made]:
    """As `map`, while `threads` threads work on the items that come next."""
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[Made]] = deque()
        try:
            for item in items:
                coming.append(pool.submit(make, item))
                if len(coming) > threads:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
        finally:
            for future in coming:
                future.cancel()


def made_together[Item, Made](
    make: Callable[[Item], Made], items: Iterable[Item], threads: int
) -> Iterator[Made]:
    """As `map`, on `threads` items at a time. Nothing runs while the next ones are fetched.

    Not a ThreadPoolExecutor, which refuses work once the program's main thread has returned.
    """

    def fulfil(future: Future[Made], item: Item) -> None:
        try:
            future.set_result(make(item))
        except BaseException as error:
            future.set_exception(error)

    coming = iter(items)
    for first in coming:
        others = [(Future[Made](), item) for item in itertools.islice(coming, threads - 1)]
        for task in others:
            threading.Thread(target=fulfil, args=task).start()
        yield from [make(first), *(future.result() for future, _ in others)]


def read_ahead[Item](items: Iterator[Item]) -> Generator[Item]:
    """The same items, while a thread makes the next. None of them may be None."""
    for item in made_ahead(lambda _: next(items, None), itertools.count(), 1):
        if item is None:
            return
        yield item
