"""What a user asks to be done to each picture, and what that makes of one."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from upscale.errors import UpscaleError
from upscale.images import formats
from upscale.images.description import Description, Page
from upscale.images.fit import fitted, natural_format
from upscale.images.formats import Format
from upscale.resources import DEFAULT_MEGAPIXELS
from upscale.sizing import Goal
from upscale.weights.models import Model


class Outcome(NamedTuple):
    picture: Description
    copied: bool  # the file is large enough, and nothing else about it changes
    notes: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Request:
    goal: Goal
    model: Model
    format: Format | None = None
    quality: int | None = None
    strip: bool = False
    dpi: float | None = None
    megapixels: float = DEFAULT_MEGAPIXELS

    def outcome(self, source: Description) -> Outcome:
        result = replace(source, pages=tuple(map(self._page, source.pages)), quality=self.quality)
        notes = []
        if all(self.goal.passes(page.size, self.model) for page in source.pages):
            notes.append("already large enough")
            if self.format in (None, source.format) and not (
                self.strip or self.dpi or self.quality
            ):
                return Outcome(source, True, notes, [])
        kind, reason = (self.format, None) if self.format else natural_format(result)
        if reason:
            notes.append(f"saved as {kind.name}: {reason}")
        result, warnings = fitted(replace(result, lossy=source.lossy or bool(self.quality)), kind)
        if problem := kind.size_problem(result.pages[0].size):
            raise UpscaleError(
                f"{problem}; use {'a smaller size' if kind is formats.PNG else '--format png'}"
            )
        return Outcome(result, False, notes, [*source.left_out, *warnings])

    def _page(self, page: Page) -> Page:
        metadata = page.metadata.stripped() if self.strip else page.metadata
        if self.dpi:
            metadata = metadata.with_dpi((self.dpi, self.dpi), in_exif=False)
        return replace(page, size=self.goal.size_for(page.size), metadata=metadata)
