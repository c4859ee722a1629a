"""One file's work, and what came of it. Both are frozen and can be sent to another process."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from upscale.images.pixels import Size
from upscale.jobs.record import Made

Status = Literal["planned", "done", "copied", "skipped", "failed"]


class Stamp(NamedTuple):
    """It changes when a file does."""

    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = os.stat(path)
        return cls(status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class Estimate:
    """What the headers foretell. It holds no metadata, so that a plan of thousands stays small."""

    size: Size
    new_size: Size
    extensions: tuple[str, ...]  # that suit the result; the first is the usual one
    pixels: int  # of the output, in all its frames
    macs: int
    spare_memory: int
    video_frames: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    stamp: Stamp
    estimate: Estimate
    in_folder: bool = False  # its input is one of a folder's
    replace: bool = False
    resume: bool = False
    clashing_name: Path | None = None  # the output that it would have had by itself


@dataclass(frozen=True)
class Result:
    source: Path
    job: Job | None  # if the file could be planned
    status: Status = "planned"
    model: str | None = None
    error: str | None = None
    device: str | None = None
    engine: str | None = None
    made: Made | None = None
    seconds: float | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def failed(self, error: str) -> Self:
        return replace(self, status="failed", error=error)

    def row(self) -> dict[str, object]:
        """As `--json` prints it."""
        job = self.job
        return {
            "input": str(self.source),
            "output": str(job.output) if job else None,
            "status": self.status,
            "input_size": job.estimate.size if job else None,
            "output_size": job.estimate.new_size if job else None,
            "model": self.model,
            "device": self.device,
            "engine": self.engine,
            "seconds": self.seconds and round(self.seconds, 3),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "error": self.error,
        }
