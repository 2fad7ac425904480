"""A finished journal, in the format that the output's name says."""

import csv
import io
import json
import re
from typing import Any, BinaryIO

from grm_rerank.batch.cells import as_text
from grm_rerank.batch.journal import whole_lines
from grm_rerank.batch.output import Output
from grm_rerank.batch.tables import Table

# A spreadsheet runs a cell that begins like this, unless it is a plain number.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)*(?:e[+-]?\d+)?%?", re.IGNORECASE)


def check_fits(table: Table, output: Output) -> None:
    """Fail before the work, and not after it."""
    if output.format == "xlsx":
        from grm_rerank.batch.excel import check_fits_a_sheet

        check_fits_a_sheet(table)


def write_table(table: Table, output: Output, file: BinaryIO) -> None:
    match output.format:
        case "xlsx":
            from grm_rerank.batch.excel import write_excel

            write_excel(table, output.journal, file)
        case "parquet":
            from grm_rerank.batch.parquet import write_parquet

            write_parquet(table, output.journal, file)
        case "json":
            file.write(b"[")
            for number, line in enumerate(whole_lines(output.journal)):
                file.write(b"%b\n%b" % (b"," if number else b"", json.dumps(line).encode()))
            file.write(b"\n]\n")
        case _:
            # Without the byte-order mark, Excel does not read it as UTF-8.
            text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
            writer = csv.writer(text, delimiter="\t" if output.format == "tsv" else ",")
            writer.writerow(map(_inert, table.own_names + table.pick_names))
            writer.writerows(map(_inert, cells) for cells in table.picked(output.journal))
            text.detach()


def _inert(cell: Any) -> str:
    text = as_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip(" ")) else text
