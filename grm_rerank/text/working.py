"""Sums that a text shows, such as "240 * 26p = £62.40", and whether they come out.

A sum is wrong only if no way of reading it is right. A sum whose units leave room for doubt is never called wrong.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from grm_rerank.text.code import without_code
from grm_rerank.text.values import calculate
from grm_rerank.text.words import SCALES

_SIGNS = str.maketrans("\u00d7\u22c5\u00b7\u2715\u2217\u00f7\u2212\u2013[]\u00a0\u202f", "*****/--()  ")
# The formatting to ignore: bold type, LaTeX's escapes and a bullet.
_DRESSING = re.compile(r"\*\*(?!\d)|(?<![\d)])\*\*|\\(?=[$%])|\A\* ")
_OPERATOR_WORDS = {r"\times": "*", r"\cdot": "*", r"\div": "/", r"\approx": "≈", " x ": " * "}
_WORD = r"[^\W\d_²³¹¼-¾⅐-⅞π]{1,20}+"
_OPERAND = rf"""(?P<symbol>[$€£¥₹])? -?
    (?P<digits> \d{{1,3}} (?>(?:[ ]\d{{3}}(?!\d)){{1,6}}) (?:[.,]\d{{1,20}}+)?
    | \d{{1,20}}+ (?>(?:[.,]\d{{1,20}}+){{0,7}}) )
    (?: [ ]? (?P<sign>[%$€£¥₹¢]) )? (?P<glued> {_WORD} )? (?P<words> (?>(?: [ /] {_WORD} ){{0,4}}) )"""
_PART = re.compile(rf"{_OPERAND} | (?P<mark>[-+*/()])", re.VERBOSE)
_BARE = re.sub(r"\(\?P<\w+>", "(?:", _OPERAND)
_SIDE = rf"[-+( ]{{0,8}}+ {_BARE} (?>(?: [ )]{{0,6}}+ [-+*/] [-( ]{{0,8}}+ {_BARE} ){{0,30}}) [ )]{{0,6}}+"
_CHAIN = re.compile(rf"(?<![\w.,]) {_SIDE} (?>(?: [=≈] {_SIDE} ){{1,8}})", re.VERBOSE)
_BETWEEN_EQUALS = re.compile("[^=≈]+")
_DASH = re.compile(r" *[-+] ")
# What may come before a whole sum. After anything else, or soon after a number, a sum may be the end of a longer one.
_OPENS_A_SUM = re.compile(r"(?:\A|[^\W\d_π]|[,.;|=(\\$—→、\uff0c\uff1a]|(?<!\d)(?<!\d ):|\A\d{1,2}\))\Z")
_ENDS_IN_A_NUMBER = re.compile(rf"\d[%x]?(?: {_WORD}){{0,2}}\Z|\\[,;]\Z")
_GOES_ON = re.compile(r"[:'\u2019!.,]\d|[+*/^²³¼-¾⅐-⅞π{\d]|\\[,; ]")
# These only look like sums: a date, a pair of years, and a loss in brackets.
_MAY_BE_NO_SUM = re.compile(r"\A(?:\d\d?|20\d\d)/\d\d?(?:/\d+)?\Z|\A\d+-\d+-\d+\Z|\([$€£]?[\d.,]+\)")
_YEAR = re.compile(r"(?:19|20)\d\d")
_A_THIRD = re.compile(r"[.,]\d*(?:33|6[67])\Z|(?:33|66)[.,][37]\Z")
_CONVERSIONS = (60, 24, 7, 12, 1024)
_ROUGHLY, _WITH_A_THIRD, _AFTER_ROUNDING = 0.1, 0.011, 0.002  # shares of the result


class Sum(NamedTuple):
    start: int
    result: int  # where its result starts
    end: int
    is_right: bool


class _Side(NamedTuple):
    formula: str  # with a {} for each operand
    operands: list[re.Match[str]]

    @classmethod
    def of(cls, text: str) -> "_Side":
        parts = list(_PART.finditer(text))
        formula = "".join(part["mark"] or "-" * ("-" in part[0]) + "{}" for part in parts)
        # A bracket may belong to the sentence around it.
        spare = formula.count("(") - formula.count(")")
        formula = "(" * -spare + formula + ")" * spare
        return cls(formula, [part for part in parts if not part["mark"]])

    @property
    def adds_unlike_things(self) -> bool:
        units = iter(map(_unit, self.operands))
        terms = [{next(units) for _ in range(term.count("{}"))} for term in re.split("[-+]", self.formula)]
        return len({frozenset(term - {""}) for term in terms if term}) > 1

    def value(self, point: str, percent: str) -> float | None:
        numbers = [f"({_digits(each, point)}{percent * (each['sign'] == '%')})" for each in self.operands]
        value = calculate(self.formula.format(*numbers))
        return float(value) if value is not None and -1e100 < value < 1e100 else None


def sums_in(text: str) -> Iterator[Sum]:
    """Yield the sums in a text that can be judged right or wrong."""
    if "=" not in text and "≈" not in text:
        return
    plain = _DRESSING.sub(lambda found: " " * len(found[0]), without_code(text)).translate(_SIGNS)
    for word, sign in _OPERATOR_WORDS.items():
        plain = plain.replace(word, sign.center(len(word)))
    for chain in _CHAIN.finditer(plain):
        begins, is_whole = _beginning(plain, chain)
        is_whole &= not _GOES_ON.match(plain, chain.end())
        for left, right in pairwise(_BETWEEN_EQUALS.finditer(plain, begins, chain.end())):
            one, other = _Side.of(left[0]), _Side.of(right[0])
            if len(one.operands) == 1:  # "1 inch = 2.54 cm" is a fact, and no sum.
                continue
            is_right = _comes_out(one, other, is_rough=plain[left.end()] == "≈")
            if is_right or (
                is_whole and _is_a_sum(left[0].strip(), one, other) and _is_in_its_units(one, other)
            ):
                result = other.operands[0]
                end = max(map(result.end, ("digits", "sign", "glued")))
                yield Sum(left.start(), right.start() + result.start(), right.start() + end, is_right)


def _beginning(text: str, chain: re.Match[str]) -> tuple[int, bool]:
    """Give where a sum starts, after any bullet or dash, and whether it is surely not the end of a longer sum."""
    before, left = text[max(0, chain.start() - 60) : chain.start()], re.split("[=≈]", chain[0])[0]
    if dash := _DASH.match(left):
        return chain.start() + dash.end(), before.rstrip()[-1:] in ("", ":")
    spare = left.count("(") - left.count(")")
    if spare < 0 or (left.startswith("(") and before[-1:].isalnum()):  # as in "2(3 + 4)" and "min(9, 2 + 3)"
        return chain.start(), False
    before = before.rstrip()
    is_an_aside = spare > 0 and before[-1:] not in ("+", "-", "*", "/", "^")
    return chain.start(), is_an_aside or bool(
        _OPENS_A_SUM.search(before) and not _ENDS_IN_A_NUMBER.search(before)
    )


def _comes_out(left: _Side, right: _Side, *, is_rough: bool) -> bool:
    result, figures = right.operands[0], [each["digits"] for each in left.operands]
    has_rounded = "*" in left.formula and any(not each.isdigit() for each in figures)
    slack = max(
        _ROUGHLY * is_rough,
        _WITH_A_THIRD * (has_rounded and any(map(_A_THIRD.search, figures))),
        _AFTER_ROUNDING * (has_rounded or result["digits"].endswith("00")),
    )
    # People write "Step 2 - 5 * 24 = 120 + 10 = 130", where the 2 is a label and only the 120 is the result.
    is_labelled = left.formula.startswith("{}-") and len(figures[0]) == 1 and len(figures) > 2
    lefts = [left, *[_Side(left.formula[3:], left.operands[1:])] * is_labelled]
    for one, other, point, percent in product(lefts, (right, _Side("{}", [result])), ".,", ("/100", "")):
        worked, given = one.value(point, percent), other.value(point, percent)
        if worked is not None and given is not None:
            places = len(_digits(result, point).partition(".")[2]) + 2 * (
                bool(percent) and result["sign"] == "%"
            )
            room = max(0.999 * 10.0**-places, slack * abs(given))
            if any(
                abs(abs(worked) * each - abs(given)) < room
                for each in (_scales(left, result) if given else [1])
            ):
                return True
    return False


def _scales(left: _Side, result: re.Match[str]) -> list[float]:
    """List the factors by which the result may differ from the calculation because it is in another unit."""
    units = set(map(_unit, left.operands)) - {""}
    scales = [10.0**power for power in ([0] if units == {_unit(result)} - {""} else range(-9, 10))]
    if result["words"] and not units:
        scales += [factor**power for factor in _CONVERSIONS for power in (1, -1)]
    return scales


def _is_a_sum(written: str, left: _Side, right: _Side) -> bool:
    """Whether this is a sum, and not a date, a range such as "$50 - $100 = 10% off", or an unreadable formula."""
    value = left.value(".", "") if left.value(".", "") is not None else left.value(",", "")
    if value is None or _MAY_BE_NO_SUM.search(written):
        return False
    is_a_range = left.formula == "{}-{}" and value < 0 and not right.formula.startswith("-")
    return not is_a_range and sum(bool(_YEAR.fullmatch(each[0])) for each in left.operands) < 2


def _is_in_its_units(left: _Side, right: _Side) -> bool:
    """Whether the result is in the operands' units, or differs from them only by a power of ten."""
    result, units = right.operands[0], set(map(_unit, left.operands)) - {""}
    if left.adds_unlike_things or right.adds_unlike_things:
        return False
    if symbol := _symbol(result):
        return symbol == "%" or {_symbol(each) for each in left.operands} <= {"", "%", "¢", symbol}
    is_scaled = "".join(result["words"].split()[:1]) in SCALES and all(len(unit) == 1 for unit in units)
    return is_scaled or not (units and _unit(result)) or _unit(result) in units


def _symbol(operand: re.Match[str]) -> str:
    return operand["symbol"] or operand["sign"] or ""


def _unit(operand: re.Match[str]) -> str:
    """Give an operand's unit: its symbol with any word that scales it, or else the start of the word after it."""
    word = (operand["glued"] or "".join(operand["words"].replace("/", " ").split()[:1])).lower()
    if symbol := _symbol(operand):
        return symbol + word * bool(operand["glued"] or word in SCALES)
    return word[:3]


def _digits(operand: re.Match[str], point: str) -> str:
    """Read an operand with `point` as its decimal mark, or give "?". Other marks must group 3 digits, or 2 in India."""
    whole, _, decimals = operand["digits"].partition(point)
    plain = re.sub(r"[., ](?=(?:\d\d,)*\d{3}(?!\d))", "", whole) + f".{decimals}" * bool(decimals)
    return plain if re.fullmatch(r"\d+(\.\d+)?", plain) and not re.search(r"[.,]\d\d?$", whole) else "?"
