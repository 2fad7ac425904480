"""What a spreadsheet shows for a cell: 007 and 50%, not 7 and 0.5."""

import re
from datetime import date
from decimal import ROUND_HALF_UP, Context, Decimal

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
