"""The settings of a training run, and how far it has come."""

from dataclasses import dataclass

_WARM_UP_STEPS = 50
_LOSS_MEMORY = 0.98  # of its running mean, from step to step


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    pixels: int = 0
    loss: float | None = None
    psnr: float | None = None

    def count_step(self, pixels: int, loss: float) -> None:
        self.steps += 1
        self.pixels += pixels
        before = loss if self.loss is None else self.loss
        self.loss = _LOSS_MEMORY * before + (1 - _LOSS_MEMORY) * loss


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

    def rate_at(self, step: int, share_done: float) -> float:
        """It rises, stays flat, and falls to zero."""
        return self.rate * min(step / _WARM_UP_STEPS, 1, (1 - share_done) / self.decay)

    def share_done(self, progress: Progress) -> float:
        by_steps = progress.steps / self.steps if self.steps else 0
        return min(1, max(by_steps, progress.seconds / self.seconds if self.seconds else 0))
