"""Files on the Hugging Face hub, with one line for each way that fetching them fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from upscale.system.errors import UpscaleError, UsageError, explain
from upscale.system.files import sha256_of

SCHEME = "hf://"
_REPOSITORY = r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/\w+/[^/]+|[^/]+))?"
_ANSWER_SECONDS = 5
_BUSY = (429, 500, 502, 503, 504)


class NotFoundError(UpscaleError):
    """The repository exists, and lacks the file."""


class HubFile(NamedTuple):
    repository: str
    revision: str | None
    file: str
    kind: str = "model"

    @classmethod
    def parse(cls, address: str) -> Self:
        match = re.fullmatch(rf"{SCHEME}{_REPOSITORY}/(?P<file>.+)", address)
        if not match or ".." in match["file"].split("/"):
            raise UsageError(f"{address}: a hub address is hf://owner/repo[@revision]/file")
        return cls(match["repository"], match["revision"], match["file"])

    def __str__(self) -> str:
        return (
            f"{SCHEME}{self.repository}{f'@{self.revision}' if self.revision else ''}/{self.file}"
        )


def parse_repository(text: str) -> tuple[str, str | None]:
    if not (match := re.fullmatch(_REPOSITORY, text)):
        raise UsageError(f"{text}: a hub repository is owner/repo[@revision]")
    return match["repository"], match["revision"]


def fetch(remote: HubFile, sha256: str | None = None, refresh: bool = False) -> Path:
    """The cached copy, or else a download. `refresh` first asks what a branch holds now."""
    import huggingface_hub as hub

    repository, revision, file, kind = remote
    with hub_errors(str(remote)):
        cached = hub.try_to_load_from_cache(repository, file, revision=revision, repo_type=kind)
        if isinstance(cached, str) and not refresh and _kept_if_right(Path(cached), sha256):
            return Path(cached)
        commit = _current_commit(remote)
        path = Path(hub.hf_hub_download(repository, file, revision=revision, repo_type=kind))
    if commit not in path.parts:  # the client falls back on its cache without a word
        raise UpscaleError(
            f"{remote}: the hub stopped answering, or the file just changed; try again"
        )
    if not _kept_if_right(path, sha256):
        raise UpscaleError(
            f"{remote}: wrong checksum, so the download was deleted; try again, or tell its owner"
        )
    return path


def _current_commit(remote: HubFile) -> str | None:
    """Retries only a hub that is busy: the client's own way waits half a minute when offline."""
    import huggingface_hub as hub

    repository, revision, file, kind = remote
    url = hub.hf_hub_url(repository, file, revision=revision, repo_type=kind)
    try:
        return hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS).commit_hash
    except hub.errors.HfHubHTTPError as error:
        if error.response.status_code not in _BUSY:
            raise
    return hub.get_hf_file_metadata(url, retry_on_errors=True).commit_hash


def commit_of(fetched: Path) -> str:
    """For a file at a repository's top: the cache names each snapshot by its commit."""
    return fetched.parent.name


def _kept_if_right(path: Path, sha256: str | None) -> bool:
    if not sha256 or sha256 == sha256_of(path):
        return True
    path.resolve().unlink()  # the cache's name is a link to the data
    path.unlink(missing_ok=True)
    return False


@contextmanager
def hub_errors(subject: str) -> Iterator[None]:
    from huggingface_hub import errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    try:
        yield
    except errors.OfflineModeIsEnabled as error:
        raise UpscaleError(
            f"{subject}: needs the hub, but HF_HUB_OFFLINE is set; unset it"
        ) from error
    except errors.GatedRepoError as error:
        raise UpscaleError(
            f"{subject}: the repository is gated; ask for access on its page, then {log_in}"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UpscaleError(
            f"{subject}: repository not found; if it is private, {log_in}"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UpscaleError(f"{subject}: revision not found in that repository") from error
    except errors.RemoteEntryNotFoundError as error:
        raise NotFoundError(f"{subject}: file not found in that repository") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        advice = {401: log_in, 403: f"if you should have access, {log_in}", 404: "check the name"}
        reason = f" ({' '.join(error.server_message.split())})" if error.server_message else ""
        raise UpscaleError(
            f"{subject}: the hub answered {status}{reason}; {advice.get(status, 'try again later')}"
        ) from error
    # The client's base class for network errors, whichever HTTP library its version uses.
    except (errors.HTTPError, errors.LocalEntryNotFoundError) as error:  # type: ignore[attr-defined]
        raise UpscaleError(
            f"{subject}: cannot reach the hub; check the connection and HF_ENDPOINT"
        ) from error
    except ValueError as error:  # a name that the client refuses
        raise UsageError(f"{subject}: {explain(error)}") from error
    # How the client reports a failed LFS or Xet transfer, a proxy that it lacks a package for,
    # and a timeout of weeks.
    except (RuntimeError, ImportError, OverflowError) as error:
        raise UpscaleError(
            f"{subject}: the transfer failed ({explain(error.__cause__ or error)})"
        ) from error
