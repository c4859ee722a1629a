"""The scripts that replace bundled weights, on a copy of the bundle."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import pytest
from support import ROOT, SAMPLE, files_in, random_weights, rows, save

from upscale.networks.families.scnet import SCNet
from upscale.scoring.datasets import find_dataset
from upscale.system.files import sha256_of
from upscale.weights.checkpoint import Checkpoint, blended, read_checkpoint, write_checkpoint
from upscale.weights.manifest import BUNDLED, read_manifest

T, PHOTO_MODEL = (BUNDLED / f"scnet-{name}-x2.safetensors" for name in ("t", "photo"))


@pytest.fixture
def bundle(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from bundle import Bundle

    Path("copy").mkdir()
    shutil.copy(T, "copy")
    save("set/a.png", SAMPLE[:64, :64])
    return Bundle(Path("copy"), Path(shutil.copy(ROOT / "weights_manifest.json", "copy")))


def test_a_pair_is_listed_with_the_scores_of_its_default_blend(bundle):
    before = read_manifest(bundle.manifest).checkpoints
    bundle.add("pair", T, {"runs": []}, [find_dataset("set")], PHOTO_MODEL, 0.25)
    *others, entry = read_manifest(bundle.manifest).checkpoints
    assert others == before
    assert [sha256_of(bundle.folder / own.file) for own in entry.files] == [
        sha256_of(T),
        sha256_of(PHOTO_MODEL),
    ]
    blend = blended(read_checkpoint(T), read_checkpoint(PHOTO_MODEL), 0.25)
    write_checkpoint(Path("blend.safetensors"), blend)
    expected = rows("score", "-d", "set", "-m", "blend.safetensors")[0]["psnr"]
    assert entry.scores["set"]["psnr"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("validation_psnr", "replaced"), [(10, False), (60, True)])
def test_only_a_better_run_replaces_bundled_weights(bundle, validation_psnr, replaced):
    from train_family import Stage, bundle_if_better

    Path("runs").mkdir()
    new, record = Path("runs/scnet-t-x2.safetensors"), {"validation_psnr": validation_psnr}
    write_checkpoint(new, Checkpoint(SCNet(2), random_weights(SCNet(2))))
    new.with_suffix(".json").write_text(json.dumps(record))
    before, listed = files_in("copy"), len(read_manifest(bundle.manifest).checkpoints)
    folders = {"work": Path("runs"), "tiles": [Path("set")], "validation": Path("set")}
    args = Namespace(bundle=bundle, device="cpu", **folders)
    bundle_if_better(Stage("t", "scnet-t", None, 1, 1, (2,)), [find_dataset("set")], args)
    assert (files_in("copy") != before) == replaced
    entry = bundle.entry("scnet-t", 2)
    assert (
        entry.sha256 == sha256_of(bundle.folder / entry.file) == sha256_of(new if replaced else T)
    )
    assert len(read_manifest(bundle.manifest).checkpoints) == listed
