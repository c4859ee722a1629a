"""What users may ask of a video, beyond what they may of a picture."""

import math
import re
from dataclasses import dataclass

from upscale.system.errors import UsageError, suggestion
from upscale.video.codecs import CODECS


@dataclass(frozen=True)
class VideoOptions:
    codec: str | None = None
    start: float | None = None  # seconds, as is the next
    duration: float | None = None

    def __post_init__(self) -> None:
        if self.codec is not None and self.codec not in CODECS:
            raise UsageError(f"no codec is named '{self.codec}'; {suggestion(self.codec, CODECS)}")
        if self.start is not None and not 0 <= self.start < math.inf:
            raise UsageError("the start cannot be before 0")
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise UsageError("the duration must be above 0")

    @property
    def label(self) -> str:
        """For a result's name, so that a trial piece never takes the place of the whole video."""
        times = {"from": self.start, "for": self.duration}
        return "".join(f"_{word}{time:.10g}s" for word, time in times.items() if time)


def seconds_in(time: float | str | None) -> float | None:
    """Text may have minutes and hours, as in 1:30."""
    if not isinstance(time, str):
        return time
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", time):
        raise UsageError(f"'{time}' is not a time, such as 12.5 or 1:30")
    return float(sum(float(part) * 60**i for i, part in enumerate(reversed(time.split(":")))))
