"""Frames that share a history give the same pixels, for less work."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SAMPLE

from upscale.engines.choice import Compute
from upscale.engines.cpu.engine import CpuEngine
from upscale.pipeline.enlarger import Enlarger, Settings
from upscale.pipeline.sizing import Goal
from upscale.predictors.models import open_model

CHANGES = st.lists(st.tuples(*[st.integers(0, 110)] * 2, *[st.integers(1, 20)] * 2), max_size=3)


@pytest.mark.parametrize(
    ("model", "scale", "options"),
    [
        ("scnet-t", 2, {"compute": Compute(tile=50)}),
        ("scnet-t", 1.5, {"wrap": True}),
        ("scffn", 2, {}),
    ],
    ids=repr,
)
def test_the_pixels_are_those_of_each_frame_alone(model, scale, options):
    enlarger, history = Enlarger(Settings(open_model(model), **options)), {}
    frame = np.dstack([SAMPLE, SAMPLE[..., 0] | 128])[:100, :120].copy()

    @given(CHANGES, st.integers(0, 3))
    def check(changes, channel):
        for top, left, height, width in changes:
            frame[top : top + height, left : left + width, channel] ^= 77
        reused = enlarger.whole(frame, Goal(scale), history=history)
        assert np.array_equal(reused, enlarger.whole(frame, Goal(scale)))

    check()


def test_only_what_a_change_reaches_is_computed(monkeypatch):
    enlarger, history, frame = Enlarger(Settings(open_model("scnet-t"))), {}, SAMPLE.copy()
    enlarger.whole(frame, Goal(2), history=history)
    areas, run, shares = [], CpuEngine.run, []

    def counted(self, network, tile, advance):
        areas.append(tile.keep.area)
        run(self, network, tile, advance)

    monkeypatch.setattr(CpuEngine, "run", counted)
    enlarger.whole(frame, Goal(2), history=history)
    assert areas == []
    frame[50, 50] ^= 255
    frame[200, 200] ^= 255
    enlarger.whole(frame, Goal(2), shares.append, history=history)
    assert (areas, sum(shares)) == ([35 * 35] * 2, pytest.approx(1))
