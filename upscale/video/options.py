"""What users may ask of a video, beyond what they may of a picture."""

import math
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
