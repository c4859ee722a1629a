from contextlib import suppress

import hypothesis
import pytest
import torch
from hub_server import HubServer
from support import PHOTO, save

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

# Triton chooses its interpreter on import, and parts of torch would import it before its tests do.
if not torch.cuda.is_available():
    with pytest.MonkeyPatch.context() as patch, suppress(ImportError):
        patch.setenv("TRITON_INTERPRET", "1")
        import triton  # noqa: F401


@pytest.fixture(autouse=True)
def private_place(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in its own folder, away from the user's caches and from the real hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("HF_HOME", str(tmp_path / ".hf"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub_settings = ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
    for name in ("UPSCALE_DATASETS", "UPSCALE_HUB", *hub_settings):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def photo():
    """A 48×32 picture file."""
    return save("photo.png", PHOTO)


@pytest.fixture
def hub(monkeypatch):
    with HubServer() as server:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
