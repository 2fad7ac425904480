"""A batch's files: the output, and those beside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.storage import check_writable, locked, remove_drafts
from grm_rerank.records.defaults import OutputFormat

_NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".feather", ".arrow", ".gz", ".zip", ".zst")


@dataclass(frozen=True)
class Output:
    path: Path
    format: OutputFormat

    @classmethod
    def named(cls, path: Path, wanted: OutputFormat | None) -> Self:
        """The format is the one that the name says, or else JSON Lines."""
        suffix = path.suffix.lower()
        if wanted is None and suffix in _NOT_WRITTEN:
            raise InputError(f"cannot write a {suffix} file; name a .jsonl, .csv, .xlsx or .parquet one")
        said: OutputFormat = next((each for each in get_args(OutputFormat) if suffix == f".{each}"), "jsonl")
        return cls(path, wanted or said)

    @property
    def journal(self) -> Path:
        return self.path if self.format == "jsonl" else self._beside("jsonl")

    @property
    def record(self) -> Path:
        return self._beside("run")

    @property
    def files(self) -> set[Path]:
        return {self.path, self.journal, self.record, self._beside("lock")}

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs off it."""
        for path in sorted(self.files):
            check_writable(path)
        try:
            with locked(self.path.resolve(), "another run is writing it"):
                for path in self.files:
                    remove_drafts(path)
                yield
        except OSError as error:
            raise GrmError(
                f"cannot write {self.path}: {error.strerror}. The same command goes on from there"
            ) from error

    def _beside(self, ending: str) -> Path:
        real = self.path.resolve()
        return real.with_name(f"{real.name}.{ending}")


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} holds something that this command did not write; name another output, or remove it"
    )
