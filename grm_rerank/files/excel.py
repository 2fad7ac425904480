"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl

from grm_rerank.errors import InputError, first_line
from grm_rerank.files.cell_formats import shown
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import Held, Place, Row, Skipped, Unreadable, quoted, showing, tidied
from grm_rerank.files.tables import Line, named_rows

MAX_UNPACKED_BYTES = 200_000_000


def read_excel(path: Path, columns: Columns, sheet: str | None) -> Iterator[Row | Skipped]:
    return named_rows(_lines(path, sheet), columns)


def _lines(path: Path, sheet: str | None) -> Iterator[Line]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path}: unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB, the limit; use CSV"
                )
        # openpyxl gives a cell's saved value or its formula, never both.
        with closing(_open(path, values=True)) as values, closing(_open(path, values=False)) as formulas:
            title = _chosen_sheet(formulas, path, sheet)
            source = str(path) if sheet is None else f"{path}, sheet {quoted(title)}"
            for number, pair in enumerate(zip(_rows(values[title]), _rows(formulas[title]), strict=True), 1):
                cells = [_cell(saved, written) for saved, written in zip(*pair, strict=True)]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Place(source, number), cells
    except (InputError, OSError):
        raise
    except Exception as error:  # noqa: BLE001 - a damaged workbook fails in zipfile, zlib, XML or openpyxl
        raise InputError(
            f"{path}: is not a readable .xlsx workbook, or has a password: {first_line(error)}"
        ) from None


def _open(path: Path, *, values: bool) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and what saving would lose.
        return openpyxl.load_workbook(path, read_only=True, data_only=values, keep_links=False)


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # The recorded size may be wrong, and rows beyond it would be lost.
    yield from sheet.iter_rows()


def _chosen_sheet(workbook: Any, path: Path, wanted: str | None) -> str:
    titles: list[str] = [sheet.title for sheet in workbook.worksheets]
    if wanted is not None:
        for title in titles:
            if title.strip().casefold() == str(wanted).strip().casefold():
                return title
        raise InputError(f"{path}: sheet= / --sheet {quoted(wanted)} is not among {quoted(titles)}")
    filled = [
        title
        for title in titles
        if any(cell.value is not None for row in _rows(workbook[title]) for cell in row)
    ]
    visible = [title for title in filled if workbook[title].sheet_state == "visible"] or filled
    if len(visible) > 1:
        raise InputError(
            f"{path}: several sheets hold data, {quoted(visible)}; choose one with sheet= / --sheet"
        )
    return (visible or titles)[0]


def _cell(saved: Any, written: Any) -> str | Unreadable:
    if saved.value is None:
        if written.data_type == "f" and saved.data_type != "str":  # "str": it gave the empty text.
            cause = "has a formula with no saved value; open the workbook in a spreadsheet and save it"
            return Unreadable(f"cell {written.coordinate} {cause}", Held(str(written.value)))
        return ""
    held = Held(saved.value, saved.number_format)
    if saved.data_type == "e":
        return Unreadable(f"cell {saved.coordinate} shows the error {saved.value}", held)
    if (text := shown(saved.value, saved.number_format)) is None:
        return Unreadable(
            f"cell {saved.coordinate} has the format {quoted(saved.number_format)}, and we cannot tell "
            "what it shows; enter it as text, or save the sheet as CSV",
            held,
        )
    return tidied(text, saved.value) if isinstance(saved.value, str) else showing(text.strip(), held)
