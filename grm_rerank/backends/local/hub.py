"""Find or download a model's files, and turn transformers' loading errors into ours."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import tqdm
from transformers.utils import logging as transformers_logging

from grm_rerank.errors import GrmError, ModelError, first_line

WEIGHTS = "model*.safetensors*"
TEKKEN = "tekken.json"
TOKENIZER_FILES = ["tokenizer*", "*_tokens*.json", "vocab.*", "merges.txt", "chat_template.*", TEKKEN]


class _PassingBar(tqdm):
    """The hub's bar, on a terminal only and gone afterwards: it draws one even with nothing to download."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": None, "leave": False})  # type: ignore[no-untyped-call]


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Keep transformers from reporting the layers that we leave out, and put its errors in our terms."""
    verbosity = transformers_logging.get_verbosity()
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    except GrmError:
        raise
    except ImportError as error:  # What to install may come after the first line.
        raise ModelError(f"cannot load {what}: {' '.join(str(error).split())}") from error
    except Exception as error:
        raise ModelError(f"cannot load {what}: {first_line(error)}") from error
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_bars:
            transformers_logging.enable_progress_bar()


def weights_to_download(name: str, revision: str | None) -> int:
    """Give the bytes of weights to download, or 0 if any are here already. Raise if they do not fit on the disk."""
    if Path(name).expanduser().is_dir():
        return 0
    with suppress(OSError, ValueError):
        if any(Path(snapshot_download(name, revision=revision, local_files_only=True)).glob("*.safetensors")):
            return 0
    try:
        files = snapshot_download(
            name, revision=revision, allow_patterns=WEIGHTS, dry_run=True, tqdm_class=_PassingBar
        )
    except Exception:  # noqa: BLE001 - the download itself will say what is wrong
        return 0
    size = sum(each.file_size or 0 for each in files if each.will_download)
    cache = Path(constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(each for each in (cache, *cache.absolute().parents) if each.exists())).free
    if size > free:
        raise ModelError(
            f"'{name}' takes {size / 1e9:.1f} GB, and only {free / 1e9:.1f} are free in {cache}. "
            "Make room, or set HF_HUB_CACHE to a folder on another disk"
        )
    return size


def folder_of(name: str, revision: str | None, patterns: list[str]) -> Path:
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    try:
        files = [*patterns, "config.json", "generation_config.json"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=_PassingBar))
    except LocalEntryNotFoundError as error:
        raise ModelError(
            f"'{name}' is not a folder or a downloaded model, and the Hugging Face hub did not give it: "
            f"check the name and the network ({first_line(error.__cause__ or error)})"
        ) from error
    except Exception as error:
        raise ModelError(
            f"'{name}' is neither a folder nor a model that the Hugging Face hub gives you: {first_line(error)}"
        ) from error
