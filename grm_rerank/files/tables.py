"""Read the rows of CSV, TSV and Excel files. A workbook's cell is read as shown: 007 and 50%, not 7 and 0.5."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import date
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from grm_rerank.errors import InputError, first_line
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import (
    Held,
    Place,
    Row,
    Skipped,
    Tidied,
    Unreadable,
    as_text,
    column_option,
    quoted,
    showing,
    tidied,
)
from grm_rerank.files.text_files import FENCE, read_lines
from grm_rerank.records.defaults import MAX_QUERY_CHARACTERS

Cells: TypeAlias = Sequence[str | Unreadable]
Line: TypeAlias = tuple[Place, Cells]

ROWS_TO_FIND_HEADER = 20
_MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]
_FOOTER = re.compile(FENCE + r"|(?:grand |sub-?)?totals?[\s:()\d.,]*", re.IGNORECASE)

MAX_UNPACKED_BYTES = 200_000_000


def find_header(head: Sequence[Line], columns: Columns) -> tuple[Cells, int] | None:
    """Find the column names, and how many of these lines come before the data. Give None if there is no header."""
    if not head:
        return None
    # A line about as wide as the data is no title, and must not be skipped as one.
    first_wide = next((position for position, (_, cells) in enumerate(head) if _filled(cells) > 2), None)
    for position, (_, cells) in enumerate(head):
        names = columns.recognised(cells)
        if names & {"question", "context"} and len(names) > 1:
            return cells, position + 1
        if position == first_wide and not columns.chosen and _is_mmlu(head[position:]):
            return _MMLU_HEADER + [""] * (len(cells) - len(_MMLU_HEADER)), position
    # One known name is weak evidence: it may be a title, or a cell of the data.
    position = max(range(len(head)), key=lambda position: _filled(head[position][1]))
    cells = head[position][1]
    return (cells, position + 1) if "question" in columns.recognised(cells) else None


def named_rows(lines: Iterator[Line], columns: Columns) -> Iterator[Row | Skipped]:
    """Yield the rows below the header, with their cells named. `lines` must hold no blank lines."""
    head = list(islice(lines, ROWS_TO_FIND_HEADER))
    if not head:
        return
    found = find_header(head, columns)
    if not found:
        place, cells = max(head[:5], key=lambda line: _filled(line[1]))
        raise place.error(
            f"found no header with a question column; this row has {quoted(list(cells))}; "
            f"add a header, or name the column with {column_option('question')}"
        )
    header, start = found
    for place, cells in head[:start]:
        if cells is header:
            with place.blamed():
                columns.layout(tuple(map(as_text, header)))  # A fault here is the file's, not each row's.
        else:
            yield Skipped(place, "is above the header, and is read as a title")
    yield from _below(header, chain(head[start:], lines))


def _below(header: Cells, lines: Iterator[Line]) -> Iterator[Row | Skipped]:
    """Yield the data rows. A total or a code fence, with any notes, is a footer at the end and a bad row elsewhere."""
    footer: list[Row] = []
    for place, cells in lines:
        if cells == header:
            yield Skipped(place, "repeats the header")
        elif _is_footer(cells):
            footer.append(
                Row(place, Unreadable("is a total or a code fence amid the data; remove it"), (header, cells))
            )
        elif footer and _filled(cells) == 1:
            footer.append(Row(place, _named(cells, header), (header, cells)))
        else:
            yield from footer
            footer.clear()
            yield Row(place, _named(cells, header), (header, cells))
    yield from (Skipped(row.place, "is below the data, and is read as a footer") for row in footer)


def _is_footer(cells: Cells) -> bool:
    first, *others = [cell for cell in cells if cell and isinstance(cell, str)] or [""]
    return bool(_FOOTER.fullmatch(first)) and not any(map(str.isalpha, "".join(others)))


def _named(cells: Cells, header: Cells) -> dict[str | Unreadable, str | Unreadable] | Unreadable:
    width = max(position for position, name in enumerate(header, 1) if name)
    if len(cells) > len(header) or any(cells[width:]):
        return Unreadable(
            f"has {len(cells)} cells, but the header names {width}; name the other column, "
            "or put quotes round a cell that holds the separator"
        )
    return {name: cells[index] if index < len(cells) else "" for index, name in enumerate(header) if name}


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _is_mmlu(lines: Sequence[Line]) -> bool:
    """Whether these are MMLU's headerless rows. Only the first and a majority must fit, so a bad row gets reported."""
    fits = [len(cells) >= 6 and cells[5] in tuple("ABCD") and not any(cells[6:]) for _, cells in lines]
    return fits[0] and 2 * sum(fits) > len(fits)


_SEPARATORS = ",;\t|"
_LINE_BREAK = re.compile(r"\r\n?")


def read_delimited(path: Path, columns: Columns) -> Iterator[Row | Skipped]:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_QUERY_CHARACTERS))
    separator = max(_SEPARATORS, key=lambda separator: _fit(path, separator, columns))
    quotes = separator != "\t" or _tsv_is_quoted(path)
    lines = _lines(path, separator, quotes=quotes, padded=not _spaces_count(path, separator, columns))
    return named_rows(lines, columns)


def _head(path: Path, separator: str, *, padded: bool = True) -> list[Line]:
    head: list[Line] = []
    with suppress(InputError):  # If this separator is the right one, the real pass reports it.
        lines = _lines(path, separator, quotes=True, strict=False, padded=padded)
        head.extend(islice(lines, ROWS_TO_FIND_HEADER))
    return head


def _fit(path: Path, separator: str, columns: Columns) -> tuple[int, int]:
    """How well a separator explains the first rows: by the names in their header, then by their width."""
    head = _head(path, separator)
    found = find_header(head, columns)
    names = len(columns.recognised(found[0])) if found else 0
    return names, sum(len(cells) - 1 for _, cells in head)


def _spaces_count(path: Path, separator: str, columns: Columns) -> bool:
    """Whether to keep cells' leading spaces. Wrong spans count them, unless the header has one after each separator."""
    header, _ = find_header(_head(path, separator, padded=False), columns) or ([], 0)
    return "wrong_spans" in columns.recognised(header) and not all(
        isinstance(name, Tidied) for name in header[1:] if name
    )


def _tsv_is_quoted(path: Path) -> bool:
    """Whether a TSV file quotes cells. Spreadsheets do, but in most other files a leading quote is just text."""
    try:
        cells = (str(cell) for _, line in _lines(path, "\t", quotes=True) for cell in line)
        return not any("\n" in cell and "\t" in cell for cell in cells)  # Such a cell has swallowed a row.
    except InputError:
        return False


def _lines(
    path: Path, separator: str, *, quotes: bool, strict: bool = True, padded: bool = True
) -> Iterator[Line]:
    reader = csv.reader(
        read_lines(path),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=strict,
    )
    place = Place(str(path), 1)
    try:
        for cells in reader:
            if any(stripped := [tidied(_LINE_BREAK.sub("\n", cell), cell) for cell in cells]):
                yield place, stripped
            place = Place(place.source, place.row + 1, reader.line_num + 1)
    except csv.Error as error:
        if "field limit" in str(error):
            cause = (
                f"a quote is never closed, or a cell is over the limit of {MAX_QUERY_CHARACTERS:,} characters"
            )
        else:
            cause = 'a quote is never closed, or text follows a closing one; inside quotes, write " as ""'
        raise place.error(cause) from None


def read_excel(path: Path, columns: Columns, sheet: str | None) -> Iterator[Row | Skipped]:
    return named_rows(_sheet_lines(path, sheet), columns)


def _sheet_lines(path: Path, sheet: str | None) -> Iterator[Line]:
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
    import openpyxl  # It is slow to import, and most files are not workbooks.

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles and of losses on saving.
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
        if written.data_type == "f" and saved.data_type != "str":  # "str" means that the formula gave "".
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
    """Give the text that Excel shows for a value, or `None` for a format that we cannot reproduce."""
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
