"""Printing. Results go to standard output; progress and errors to standard error."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
json_printed = False  # a run that ends without its list gets an empty one


class Bar(Protocol):
    def __call__(self, amount: float, description: str | None = None) -> None: ...


def as_text(value: object) -> str:
    """A file's name may hold a line break, or an escape sequence that the terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def report(line: str) -> None:
    print(as_text(line))


def remark(line: str) -> None:
    print(as_text(line), file=sys.stderr)


def report_error(message: str) -> None:
    remark(f"error: {message}")


def report_warning(message: str) -> None:
    remark(f"warning: {message}")


def print_json(rows: object) -> None:
    global json_printed
    json_printed = True
    print(json.dumps(rows, indent=2, allow_nan=False))


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1
) -> None:
    """Plain columns that survive a pipe and a narrow terminal. Numbers align on the right."""
    lines = [[as_text(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        print(
            "  ".join(
                c.ljust(w) if i < text_columns else c.rjust(w) for i, (c, w) in enumerate(cells)
            ).rstrip()
        )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def progress_bar(total: float | None, shown: bool = True) -> Iterator[Bar]:
    """A bar with the time left, on a terminal only."""
    if not (shown and sys.stderr.isatty()):
        yield lambda amount, description=None: None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    bar = progress.Progress(
        progress.TextColumn(
            "{task.description}", markup=False, table_column=Column(width=30, no_wrap=True)
        ),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        # Lines that pass through it while the bar shows must stay whole and literal.
        console=Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )
    task = bar.add_task("", total=total)
    with bar:
        yield lambda amount, description=None: bar.update(
            task, advance=amount, description=description and as_text(description)
        )
