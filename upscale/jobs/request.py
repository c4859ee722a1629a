"""What a user asks to be done to each file."""

from dataclasses import asdict, dataclass, field, replace
from typing import Self

from upscale.images.format import Format
from upscale.images.formats import format_named
from upscale.pipeline.enlarger import Settings
from upscale.pipeline.sizing import Goal
from upscale.system.errors import UsageError
from upscale.system.resources import DEFAULT_MEGAPIXELS
from upscale.video.containers import Container, container_named
from upscale.video.options import VideoOptions


@dataclass(frozen=True)
class Request:
    goal: Goal
    settings: Settings
    format: Format | Container | None = None
    quality: int | None = None
    strip: bool = False
    dpi: float | None = None
    megapixels: float = DEFAULT_MEGAPIXELS
    video: VideoOptions = field(default_factory=VideoOptions)

    def __post_init__(self) -> None:
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise UsageError(f"the quality must be from 1 to 100, not {self.quality}")
        if self.dpi is not None and not 1 <= self.dpi <= 65535:
            raise UsageError(f"the DPI must be from 1 to 65535, not {self.dpi:g}")

    def in_format(self, name: str) -> Self:
        """For a `--format`, or an output's extension. Given both, they must agree."""
        kind = container_named(name) or format_named(name)
        if self.format not in (None, kind):
            raise UsageError(f"--format contradicts the output's {name}; drop one of them")
        return replace(self, format=kind)

    def recorded(self, video: bool) -> dict[str, object]:
        """All that decides a result. Tiles, threads and the device decide only its speed."""
        settings = self.settings
        options = {
            "model": settings.model.name,
            "weights": settings.model.fingerprint,
            **{name: getattr(settings, name) for name in ("detail", "ensemble", "wrap")},
            "precision": settings.compute.precision,
            **asdict(self.goal),
            **{name: getattr(self, name) for name in ("quality", "strip", "dpi")},
            **(asdict(self.video) if video else {}),
        }
        # Without the unset ones, so that a later release's new option changes no record.
        return {name: v for name, v in options.items() if v is not None and v is not False}
