"""The settings of a training run, and how far it has come."""

from dataclasses import dataclass
from typing import Self


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    pixels: int = 0
    loss: float | None = None
    psnr: float | None = None


@dataclass(frozen=True)
class Recipe:
    """A run ends after `steps` or `seconds`, whichever comes first."""

    rate: float
    batch: int
    patch: int
    steps: int | None = None
    seconds: float | None = None
    decay: float = 0.5  # the last share of the run, over which the rate falls to zero
    tied: bool = False  # so that a turned picture gives the turned result
    photo: bool = False
    seed: int = 0
    mix: tuple[float, ...] = ()  # how often each folder is drawn from; if empty, by its size
    features: float = 0.0  # the weight of the feature loss

    @classmethod
    def suited_to(cls, device: str, from_scratch: bool) -> Self:
        """A CPU starts best on many small patches; a GPU needs large batches to be kept busy."""
        batch, patch = (64, 44) if device != "cpu" else (14, 22) if from_scratch else (10, 32)
        return cls(0.007, batch, patch) if from_scratch else cls(0.002, batch, patch, decay=0.8)

    def share_done(self, progress: Progress) -> float:
        by_steps = progress.steps / self.steps if self.steps else 0
        return min(1, max(by_steps, progress.seconds / self.seconds if self.seconds else 0))
