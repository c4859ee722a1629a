"""The real hub client against a server on loopback."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import GOLDEN, PHOTO, ROOT, error, load, rows, upscale

from upscale import Upscaler
from upscale.weights.manifest import BUNDLED, own_manifest

X2, X3 = (BUNDLED / f"scnet-t-x{scale}.safetensors" for scale in (2, 3))


@pytest.fixture
def pushed(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    shutil.copy(GOLDEN / "pixelshuffle-x2.pth", "mine-x2.pth")
    upscale("push", "me/models", "mine-x2.pth")
    return hub.repository("me/models")


def test_a_hub_address_runs_and_is_then_cached(hub, photo, monkeypatch):
    hub.repository("me/nets").commit({"sub/a.safetensors": X2.read_bytes()})
    hub.repository("me/nets").commit({"sub/a.safetensors": X3.read_bytes()}, branch="v2")
    upscale(photo, "-m", "hf://me/nets/sub/a.safetensors")
    assert np.array_equal(load("photo_x2_a.png"), Upscaler("scnet-t", 2)(PHOTO))
    assert rows(photo, "-m", "hf://me/nets@v2/sub/a.safetensors")[0]["output_size"] == [144, 96]
    assert list(Path(".hf").rglob("a.safetensors"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    upscale(photo, "-m", "hf://me/nets/sub/a.safetensors", "--overwrite")
    assert len(hub.downloads) == 2


def test_a_busy_hub_is_asked_again_and_a_stale_copy_is_no_success(hub):
    address = "hf://me/nets/a.safetensors"
    hub.repository("me/nets").commit({"a.safetensors": X2.read_bytes()})
    hub.troubles = [429]
    upscale("pull", address)
    hub.repository("me/nets").commit({"a.safetensors": X3.read_bytes()})
    hub.troubles = [None, 503]
    assert "try again" in error("pull", address)


def test_each_failure_has_its_own_line(hub, photo, monkeypatch):
    hub.repository("me/nets").commit(
        {"resnet.safetensors": safetensors.numpy.save({"fc.weight": np.zeros(3)})}
    )
    hub.repository("me/gated").commit({"a.safetensors": X2.read_bytes()})
    hub.repository("me/gated").token = "hf_secret"
    for address, words in {
        "me/none/a.safetensors": "repository not found",
        "me/nets/a.safetensors": "file not found",
        "me/nets@v9/a.safetensors": "revision not found",
        "me/gated/a.safetensors": "is gated",
        "me/nets/resnet.safetensors": "not a picture model",
    }.items():
        assert words in error(photo, "-m", f"hf://{address}")
    assert "hf://owner/repo" in error(photo, "-m", "hf://me", status=2)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    upscale(photo, "-m", "hf://me/gated/a.safetensors")
    hub.server_close()
    assert "cannot reach the hub" in error(photo, "-m", "hf://me/nets/b.safetensors")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in error(photo, "-m", "hf://me/nets/b.safetensors")


def test_pushed_models_run_by_name(pushed, photo, monkeypatch):
    assert pushed.private
    assert pushed.files.keys() == {"mine-x2.safetensors", "weights_manifest.json", "README.md"}
    assert b"license" not in pushed.files["README.md"]
    monkeypatch.setenv("UPSCALE_HUB", "me/models")
    upscale(photo, "-m", "mine")
    assert np.abs(load("photo_x2_mine.png").astype(int) - Upscaler("mine-x2.pth")(PHOTO)).max() <= 1


def test_a_second_push_keeps_the_first_and_an_owners_card(pushed):
    upscale("push", "me/models", "-m", "scffn")
    assert b"not the weights" in pushed.files["README.md"]
    pushed.commit({"README.md": b"my own words"})
    upscale("push", "me/models", "scnet-t")
    assert pushed.files["README.md"] == b"my own words"
    assert {row["model"] for row in rows("info", "--hub", "me/models")} == {
        "mine",
        "scffn",
        "scnet-t",
    }


def test_push_uploads_the_whole_family_by_default_and_needs_a_token(hub, monkeypatch):
    assert "HF_TOKEN" in error("push", "me/all", "--public")
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    upscale("push", "me/all", "--public")
    assert not hub.repository("me/all").private
    assert json.loads(hub.repository("me/all").files["weights_manifest.json"]) == json.loads(
        own_manifest().to_json()
    )


def test_info_downloads_no_weights_and_pull_fetches_them(pushed, hub, photo, monkeypatch):
    upscale("info", "--hub", "me/models")
    assert "mine-x2.safetensors" not in hub.downloads
    upscale("pull", "--hub", "me/models")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert rows(photo, "--hub", "me/models")[0]["model"] == "mine"


def test_an_entry_may_name_another_repository(pushed, hub, photo):
    commit = hub.repository("other/store").commit(
        {"mine-x2.safetensors": pushed.files["mine-x2.safetensors"]}
    )
    manifest = json.loads(pushed.files["weights_manifest.json"])
    manifest["checkpoints"][0] |= {"repository": "other/store", "revision": commit}
    hub.repository("me/index").commit({"weights_manifest.json": json.dumps(manifest).encode()})
    assert rows(photo, "--hub", "me/index")[0]["status"] == "done"


def test_a_bad_download_is_not_kept(pushed, photo):
    pushed.commit({"mine-x2.safetensors": X2.read_bytes()})
    assert "wrong checksum" in error("pull", "--hub", "me/models")
    assert "wrong checksum" in error(photo, "--hub", "me/models")
    assert X2.stat().st_size not in [path.stat().st_size for path in Path(".hf").rglob("*")]


def test_a_private_repository_is_not_passed_off_as_public(pushed):
    done = upscale("push", "me/models", X2, "--public")
    assert ("stays private" in done.stderr, "(private)" in done.stdout) == (True, True)


def test_a_manifest_of_format_1_still_opens_and_takes_a_push(hub, photo, monkeypatch):
    old = (ROOT / "tests/formats/manifest-1.json").read_bytes()
    hub.repository("me/old").commit({"weights_manifest.json": old})
    listed = [(row["model"], row["scores"]) for row in rows("info", "--hub", "me/old")]
    assert listed == [(row["model"], row["scores"]) for row in json.loads(old)["checkpoints"]]
    assert rows(photo, "--hub", "me/old", "--dry-run")[0]["model"] == "scnet-t"
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    upscale("push", "me/old", "scffn")
    assert len(rows("info", "--hub", "me/old")) == len(listed) + 3
