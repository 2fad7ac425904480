"""Directions on the Hugging Face Hub: which strings name one, and where its file is once downloaded."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from grm_rerank.errors import DirectionError, first_line
from grm_rerank.files.storage import cache_folder, write_atomically

PROTOCOL = "hf://"
USUAL_NAME = "direction.safetensors"
MAX_BYTES = 100_000_000  # A gate for the widest models takes a few megabytes.

# The Hub's URI grammar. Its `parse_hf_uri` is missing from the oldest version that we support,
# and `HfFileSystem` needs the network to parse one.
_URI = re.compile(
    r"hf://(?>(?:(?P<kind>model|dataset|space)s/)?)(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr/\d+|convert/[\w.-]+)|[^/]+))?(?:/(?P<name>.*))?"
)
_BARE = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*")
_EXTENSION = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)  # The dot in "gate-1.7B" starts no extension.
_WEIGHTS = re.compile(r"(^|/)((\w+_)?model|consolidated)(\.\w+|-\d+-of-\d+)?\.safetensors$")


def hub_uri(source: str | os.PathLike[str]) -> str | None:
    """`source` as an hf:// URI. None if it is a path, or may have been meant as one."""
    if not isinstance(source, str):
        return None
    if source.startswith(PROTOCOL):
        return source
    bare = _BARE.fullmatch(source)
    if not bare or _EXTENSION.search(source) or os.path.lexists(bare["owner"]):
        return None
    return PROTOCOL + source if _URI.fullmatch(PROTOCOL + source) else None  # "models/gate" names no owner.


def local_path(source: str | os.PathLike[str]) -> Path:
    """The file that `source` names, downloaded first if it is on the Hub."""
    uri = hub_uri(source)
    if uri is None:
        return Path(source)
    reference = _Reference.parse(uri)
    try:
        return reference.download()
    except DirectionError:
        raise
    except Exception as error:  # The client's HTTP library, and so its errors, differ between versions.
        if cached := reference.cached():
            return cached
        also = "" if source == uri else f"there is no direction file at {source}; "
        raise DirectionError(f"{also}cannot load {uri}: {reference.explain(error)}") from error


@dataclass(frozen=True)
class _Reference:
    uri: str
    kind: str
    repo: str
    revision: str | None
    name: str | None

    @classmethod
    def parse(cls, uri: str) -> Self:
        if not (parts := _URI.fullmatch(uri)):
            raise DirectionError(f"{uri} is not of the form hf://owner/repo[@revision][/file.safetensors]")
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(uri, parts["kind"] or "model", parts["repo"], revision, parts["name"])

    def download(self) -> Path:
        from huggingface_hub import HfApi, constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

        listing = HfApi().repo_info(
            self.repo, repo_type=self.kind, revision=self.revision, timeout=constants.HF_HUB_ETAG_TIMEOUT
        )
        names = [each.rfilename for each in getattr(listing, "siblings", None) or []]
        name = self._choose(names)
        url = hf_hub_url(self.repo, name, repo_type=self.kind, revision=self.revision)
        if (size := get_hf_file_metadata(url).size or 0) > MAX_BYTES:
            raise DirectionError(
                f"{self.uri}: {name} has {size / 10**6:,.0f} MB, too many for a direction, and was not "
                "downloaded; if it is a model's weights, give the repository as the model"
            )
        path = Path(hf_hub_download(self.repo, name, repo_type=self.kind, revision=self.revision))
        with suppress(OSError):
            self._note.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._note, name.encode())
        return path

    def cached(self) -> Path | None:
        from huggingface_hub import snapshot_download

        try:
            folder = Path(
                snapshot_download(
                    self.repo,
                    repo_type=self.kind,
                    revision=self.revision,
                    ignore_patterns="*",  # Otherwise it would require the whole repository to be cached.
                    local_files_only=True,
                )
            )
        except (OSError, ValueError):
            return None
        # The repository may hold several directions, so what happens to be cached does not say which is meant.
        name = self.name or (self._note.read_text("utf-8") if self._note.is_file() else USUAL_NAME)
        return folder / name if (folder / name).is_file() else None

    @property
    def _note(self) -> Path:
        """The path of a note that names the file which the Hub last gave for this reference."""
        return cache_folder() / "references" / hashlib.sha256(self.uri.encode()).hexdigest()[:16]

    def _choose(self, names: list[str]) -> str:
        if (wanted := self.name or USUAL_NAME) in names:
            return wanted
        found = _directions_among(names)
        listed = ", ".join(found[:10]) + (f" and {len(found) - 10} more" if len(found) > 10 else "")
        if self.name:
            others = f"; it has {listed}" if found else ""
            raise DirectionError(f"{self.uri}: the repository has no file {self.name}{others}")
        if not found:
            raise DirectionError(
                f"{self.uri} holds no direction file; if it is a model, give it as the model"
            )
        if len(found) > 1:
            raise DirectionError(
                f"{self.uri} holds several files ({listed}); name one, as in {self.uri.rstrip('/')}/{found[0]}"
            )
        return found[0]

    def explain(self, error: Exception) -> str:
        from huggingface_hub import errors

        match error:
            case errors.GatedRepoError():
                return "the repository is gated; ask for access on its page, and sign in with `hf auth login`"
            case errors.RepositoryNotFoundError():
                return "the Hub has no such repository; if it is private, sign in with `hf auth login`"
            case errors.RevisionNotFoundError():
                return f"the repository has no revision {self.revision or 'main'}"
            case errors.HFValidationError():
                return first_line(error)
        return f"it is not in the hub cache, and downloading it failed ({first_line(error)})"


def _directions_among(names: list[str]) -> list[str]:
    return sorted(name for name in names if name.endswith(".safetensors") and not _WEIGHTS.search(name))
