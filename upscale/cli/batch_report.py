"""What `upscale INPUT...` prints: the plan, a line for each file, and a summary."""

import shutil
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from upscale.cli.output import (
    plural,
    print_json,
    progress_bar,
    remark,
    report,
    report_error,
    report_warning,
)
from upscale.jobs.job import Job, Result
from upscale.jobs.plan import counted
from upscale.jobs.run import JobAdvance, jobs_to_do
from upscale.system.errors import UpscaleError, explain

_RATE_SECONDS = 20  # over which frames a second are counted


@dataclass
class Reporter:
    results: list[Result]  # as far as they have come
    passed_over: Counter[str]
    spool: Path | None  # the folder whose files stand for standard input and output
    quiet: bool
    as_json: bool
    to_stream: bool
    _recent: deque[tuple[float, float]] = field(default_factory=deque)  # times, and frames done

    @contextmanager
    def always_listing(self) -> Iterator[None]:
        """With `--json`, the list is printed however the run ends."""
        try:
            yield
        except (UpscaleError, OSError, MemoryError) as error:
            cause = explain(error)
            self.results = [r.failed(cause) if r.status == "planned" else r for r in self.results]
            raise
        finally:
            if self.as_json:
                print_json([self._row(result) for result in self.results])

    def follow(self, run: Callable[[JobAdvance], Generator[Result]] | None) -> None:
        """Report a run as it goes; without one, only what it would do."""
        to_do, started = jobs_to_do(self.results), time.perf_counter()
        if not self.quiet and (to_do or len(self.results) > 1):
            pixels = plural(sum(job.estimate.pixels for job in to_do), "output pixel")
            passed = f"; passed over: {counted(self.passed_over)}" if self.passed_over else ""
            remark(f"{plural(len(to_do), 'file')} to write, {pixels}{passed}")
        if not run:
            for result in self.results:
                self._report(result)
            return
        with progress_bar(sum(map(_work, to_do)), not self.quiet) as bar:
            finished = run(lambda job, share: bar(share * _work(job), self._label(job, share)))
            with closing(finished):
                for index, result in enumerate(finished):
                    self.results[index] = result
                    self._report(result)
        counts = Counter[str](result.status for result in self.results)
        if len(self.results) > 1 and (counts["failed"] or not self.quiet):
            remark(f"{counted(counts)} in {time.perf_counter() - started:.1f} s")

    def _label(self, job: Job, share: float) -> str:
        frames, now = share * job.estimate.video_frames, time.monotonic()
        if not 0 < frames < 2:  # more at once are those that an earlier run made
            return job.source.name
        self._recent.append((now, frames + (self._recent[-1][1] if self._recent else 0)))
        while now - self._recent[0][0] > _RATE_SECONDS:
            self._recent.popleft()
        (then, before), (_, done) = self._recent[0], self._recent[-1]
        return f"{(done - before) / max(now - then, 1e-3):.1f} frames/s  {job.source.name}"

    def _report(self, result: Result) -> None:
        source, job = self._name(result.source), result.job
        if result.error or not job:
            return report_error(f"{source}: {result.error}")
        for warning in result.warnings:
            report_warning(f"{source}: {warning}")
        if self.quiet or self.as_json:
            return None
        output, estimate = self._name(job.output), job.estimate
        parts = ["{}×{} → {}×{}".format(*estimate.size, *estimate.new_size)]
        if result.status == "skipped":
            parts.append(f"skipped: {'done already' if result.model else result.notes[0]}")
        else:
            parts += (
                [result.model or ""] if estimate.macs or estimate.size != estimate.new_size else []
            )
            if result.seconds:
                engine = "" if result.engine in (None, "fused") else f" ({result.engine})"
                parts += [f"{result.device}{engine}", f"{result.seconds:.2f} s"]
            parts += [f"({note})" for note in result.notes]
        line = "  ".join([f"{source} → {output}", *parts])
        if sys.stdout.isatty() and len(line) > shutil.get_terminal_size().columns:
            line = "  ".join([output, *parts])  # its name tells the source
        return (remark if self.to_stream else report)(line)

    def _row(self, result: Result) -> dict[str, object]:
        return result.row() | {"input": self._name(result.source)}

    def _name(self, path: Path) -> str:
        return "-" if path.parent == self.spool else str(path)


def _work(job: Job) -> int:
    # Encoding a pixel takes about as long as a thousand multiply-adds.
    return job.estimate.macs + 1000 * job.estimate.pixels
