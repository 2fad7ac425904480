"""Excel workbooks, with each cell as the spreadsheet shows it: 007 and 50%, not 7 and 0.5."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any

import openpyxl

from grm_rerank.errors import InputError, first_line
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


_LITERAL = r'"[^"]*"|\\.|[_*].|\[\$[^\]]*\]|\[(?:Red|Black|Blue|Green)\]|[$€£¥ ()+%-]'
_NUMBER = re.compile(rf"((?:{_LITERAL})*)(#,##|#*)(0+)(?:\.(0+)(#*))?((?:{_LITERAL})*)")
_DATE_PART = re.compile(r"y+|m+|d+|.", re.IGNORECASE)
_MONTHS = "January February March April May June July August September October November December"
_ENGLISH = "[$-409]"
_LOCAL_DATE = "mm-dd-yy"  # openpyxl's name for the built-in format that follows the reader's region.


def shown(value: object, number_format: str) -> str | None:
    """The text on screen, or `None` for a format that we cannot reproduce."""
    if isinstance(value, str):
        # Excel stores control characters, such as the CR of a line break, as _x000D_.
        return value.replace("_x000D_", "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    return _date(value, number_format) if isinstance(value, date) else None


def _number(value: float, number_format: str) -> str | None:
    digits = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel keeps 15 digits.
    if number_format.casefold() in ("general", "@"):
        return f"{digits:f}"
    sections = number_format.split(";")  # For positive numbers, negative ones and zero.
    section = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    if not (match := _NUMBER.fullmatch(sections[section])):
        return None
    before, grouping, zeros, decimals, optional, after = match.groups("")
    digits = abs(digits) * 100 ** re.findall(_LITERAL, before + after).count("%")
    step = Decimal(1).scaleb(-len(decimals + optional))
    whole, _, fraction = f"{digits.quantize(step, ROUND_HALF_UP, Context(prec=999)):f}".partition(".")
    whole = (f"{int(whole):,}" if "," in grouping else whole).zfill(len(zeros))
    fraction = fraction.rstrip("0").ljust(len(decimals), "0")
    sign = "-" if value < 0 and section == 0 else ""
    return f"{sign}{_literals(before)}{whole}{'.' if fraction else ''}{fraction}{_literals(after)}"


def _literals(part: str) -> str:
    return "".join(map(_literal, re.findall(_LITERAL, part)))


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency, then its region.
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "_*[" else token.strip('"').removeprefix("\\")


def _date(value: date, number_format: str) -> str | None:
    if number_format == _LOCAL_DATE:
        return None
    month = _MONTHS.split()[value.month - 1]
    parts = {
        "yyyy": f"{value.year}",
        "yy": f"{value.year % 100:02}",
        "d": f"{value.day}",
        "dd": f"{value.day:02}",
    }
    parts |= {"m": f"{value.month}", "mm": f"{value.month:02}", "mmm": month[:3], "mmmm": month}
    parts |= {mark: mark for mark in " ,./-"} | {"\\": ""}
    tokens = _DATE_PART.findall(number_format.lower().removeprefix(_ENGLISH).removesuffix(";@"))
    return "".join(parts[token] for token in tokens) if parts.keys() >= set(tokens) else None
