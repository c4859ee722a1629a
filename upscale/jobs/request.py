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
from upscale.weights.models import Model, find_model, manifest_of

# A JPEG of this quality or better does best with the clean model; docs/model-card.md has the data.
CLEAN_JPEG_QUALITY = 92.5


def choose_models(name: str | None, scale: float | None, hub: str | None) -> tuple[Model, Model]:
    """The model for clean files, and the one for lossy files. A `name` serves both."""
    model = find_model(name, scale, hub)
    for_lossy = None if name else manifest_of(hub).default_for_lossy
    return model, find_model(for_lossy, scale, hub) if for_lossy else model


class Outcome(NamedTuple):
    picture: Description
    copied: bool  # the file is large enough, and nothing else about it changes
    notes: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Request:
    goal: Goal
    model: Model
    model_for_lossy: Model
    format: Format | None = None
    quality: int | None = None
    strip: bool = False
    dpi: float | None = None
    megapixels: float = DEFAULT_MEGAPIXELS

    def model_for(self, source: Description) -> Model:
        clean = not source.lossy or (source.quality or 0) >= CLEAN_JPEG_QUALITY
        return self.model if clean else self.model_for_lossy

    def outcome(self, source: Description) -> Outcome:
        result = replace(source, pages=tuple(map(self._page, source.pages)), quality=self.quality)
        notes = []
        if [page.size for page in result.pages] == [page.size for page in source.pages]:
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
