"""What `evaluate` returns: its figures, which can be saved as a page."""

import os
from pathlib import Path

from grm_rerank.errors import GrmError
from grm_rerank.evaluation.figures import Figures
from grm_rerank.files.storage import check_replaceable, write_atomically


class Report(Figures):
    def save_html(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one self-contained page of tables, plots and mistakes. It needs the `plots` extra.

        Without `force`, it replaces only another report.
        """
        from grm_rerank.evaluation.page import render

        path = Path(path).expanduser()
        check_replaceable(path, why_precious, force=force)
        try:
            write_atomically(path, render(self).encode())
        except OSError as error:
            raise GrmError(f"cannot save the report to {path}: {error.strerror}") from error


def why_precious(path: Path) -> str | None:
    """Why a report may not take the place of this file, if it may not."""
    with path.open("rb") as file:
        return None if b"<title>grm-rerank evaluation</title>" in file.read(1_000) else "is not a report"
