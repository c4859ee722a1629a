"""From what is asked, and what a run starts from, to its network and its recipe."""

from dataclasses import fields, replace
from typing import Any

from upscale.networks import PRESETS, Architecture
from upscale.system.errors import UsageError, suggestion
from upscale.training.growth import stays_tied
from upscale.training.recipe import Recipe
from upscale.training.state import State
from upscale.weights.checkpoint import Checkpoint

Start = State | Checkpoint | None  # a run to resume, weights to go on from, or nothing
_DEFAULT_MINUTES = 30


def architecture_for(start: Start, preset: str | None, **changes: Any) -> Architecture:
    """`changes` that are None are not asked for."""
    changes = _given(changes)
    if preset and preset.lower() not in PRESETS:
        raise UsageError(
            f"no network is named '{preset}' (a checkpoint goes in --init); "
            f"{suggestion(preset, PRESETS)}"
        )
    base = PRESETS[(preset or "scnet-t").lower()]
    if start and not preset:
        base = start.architecture
    elif start and start.architecture.family == base.family:
        # A preset names a size; the scale and the variant are still the start's.
        size = {key: getattr(base, key) for key in ("channels", "blocks") if hasattr(base, key)}
        base = replace(start.architecture, **size)
    if unknown := changes.keys() - {field.name for field in fields(base)}:
        raise UsageError(f"--{min(unknown)} is for SCNet only")
    architecture = replace(base, **changes)
    if isinstance(start, State) and architecture != start.architecture:
        raise UsageError(
            f"the run to resume trains {start.architecture}; leave out the options that differ"
        )
    return architecture


def recipe_for(start: Start, architecture: Architecture, device: str, **changes: Any) -> Recipe:
    """A resumed run keeps its own, but for `changes`. Those that are None are not asked for."""
    changes = _given(changes)
    if isinstance(start, State):
        recipe = start.recipe
    else:
        # A CPU starts best on many small patches; a GPU needs large batches to be kept busy.
        batch, patch = (64, 44) if device != "cpu" else (10, 32) if start else (14, 22)
        rate, decay = (0.002, 0.8) if start else (0.007, 0.5)
        tied = stays_tied(start, architecture)
        recipe = Recipe(rate, batch, patch, seconds=60 * _DEFAULT_MINUTES, decay=decay, tied=tied)
    if changes.keys() & {"seconds", "steps"}:  # a new length replaces both old limits
        recipe = replace(recipe, seconds=None, steps=None)
    return replace(recipe, **changes)


def steps_done(start: Start) -> int:
    return start.progress.steps if isinstance(start, State) else 0


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
