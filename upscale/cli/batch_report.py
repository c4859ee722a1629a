"""What `upscale INPUT...` prints: the plan, a line for each file, and a summary."""

import shutil
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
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
from upscale.jobs.plan import Job, Plan, counted
from upscale.jobs.run import Runner


@dataclass
class Reporter:
    plan: Plan
    spool: Path | None  # the folder whose files stand for standard input and output
    quiet: bool
    as_json: bool
    to_stream: bool

    def follow(self, runner: Runner | None) -> None:
        """Report a run as it goes; without a runner, only what it would do."""
        jobs, started = self.plan.jobs, time.perf_counter()
        to_do = [job for job in jobs if job.status == "planned"]
        if not self.quiet and (to_do or len(jobs) > 1):
            pixels = sum(job.pixels for job in to_do)
            passed = (
                f"; passed over: {counted(self.plan.passed_over)}" if self.plan.passed_over else ""
            )
            remark(
                f"{plural(len(to_do), 'file')} to write, {plural(pixels, 'output pixel')}{passed}"
            )
        try:
            if not runner:
                for job in jobs:
                    self._report(job)
                return
            with (
                progress_bar(sum(map(_work, to_do)), not self.quiet) as bar,
                closing(
                    runner.run(lambda job, share: bar(share * _work(job), job.source.name))
                ) as finished,
            ):
                for job in finished:
                    self._report(job)
        finally:
            if self.as_json:
                print_json([self._row(job) for job in jobs])
        counts = Counter(job.status for job in jobs)
        if len(jobs) > 1 and (counts["failed"] or not self.quiet):
            remark(f"{counted(counts)} in {time.perf_counter() - started:.1f} s")

    def _report(self, job: Job) -> None:
        source = self._name(job.source)
        if job.error or not (job.size and job.new_size):
            return report_error(f"{source}: {job.error}")
        for warning in job.warnings if job.status != "skipped" else []:
            report_warning(f"{source}: {warning}")
        if self.quiet or self.as_json:
            return None
        output, parts = self._name(job.output), ["{}×{} → {}×{}".format(*job.size, *job.new_size)]
        if job.status == "skipped":
            parts.append("skipped: done already")
        else:
            parts += [job.model or ""] if job.macs or job.size != job.new_size else []
            parts += [job.device or "", f"{job.seconds:.2f} s"] if job.seconds else []
            parts += [f"({note})" for note in job.notes]
        line = "  ".join([f"{source} → {output}", *parts])
        if sys.stdout.isatty() and len(line) > shutil.get_terminal_size().columns:
            line = "  ".join([output, *parts])  # its name tells the source
        return (remark if self.to_stream else report)(line)

    def _row(self, job: Job) -> dict[str, object]:
        return {
            "input": self._name(job.source),
            "output": self._name(job.output) if job.output else None,
            "status": job.status,
            "input_size": job.size,
            "output_size": job.new_size,
            "model": job.model,
            "device": job.device,
            "seconds": job.seconds and round(job.seconds, 3),
            "notes": job.notes,
            "warnings": job.warnings,
            "error": job.error,
        }

    def _name(self, path: Path | None) -> str:
        return "-" if path and path.parent == self.spool else str(path)


def _work(job: Job) -> int:
    return job.macs + 1000 * job.pixels  # encoding a pixel takes about as long as this many
