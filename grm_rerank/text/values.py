"""One form for all the ways to write a mathematical value."""

import math
import re
from fractions import Fraction
from typing import TypeAlias

from grm_rerank.text.arithmetic import calculate
from grm_rerank.text.words import uncapitalised

Value: TypeAlias = Fraction | str

LONGEST_FORMULA = 400  # Anything longer is compared as text.
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8}
SCALE = "|".join(SCALES)
# A verbose pattern. Between two prices, as in "$5 and $6", there is no formula.
DELIMITED_FORMULA = r"""\$\$ [^$]{1,400}+ \$\$ | \\\( .{1,400}? \\\) | \\\[ .{1,400}? \\\]
    | \$ (?=\S) (?![\d,.]++\ [a-zA-Z]{2}) [^$]{1,400}+ (?<=\S) \$ (?!\d)"""
RELATION = r"[<>]=?|[≤≥≠]|!=|\\(?:[lg]eq?(?:slant)?|[lg]t|neq?)(?![a-z])"

_SYMBOLS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00d7": "*", "·": "*", "÷": "/", "\u2044": "/", "≈": "="}
    | {"π": r"\pi ", "√": r"\sqrt ", "∞": r"\infty ", "²": "^2", "³": "^3"}
    | {"½": " 1/2", "⅓": " 1/3", "⅔": " 2/3", "¼": " 1/4", "¾": " 3/4"}
    | {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # full-width forms
)
_WORDS_IN_LATEX = r"\\(?:text[a-z]{0,6}|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=[\d)])\*\*(?=[\d(])", "^"),
        (r"\\(?:left|right|displaystyle|[bB]igg?)(?![a-z])|\\[!()\[\]]|\\?[$€£¥%°]|\*\*|[`&]", ""),
        (r"\^\s*(?:\\circ|\{\\circ\})|\\degree", ""),
        (r"(?<=\d)(?:\\,|[ \u00a0\u2009\u202f])(?=\d{3}(?![\d/]))", ""),  # 1 200
        (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
        (_WORDS_IN_LATEX, r" \1 "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\(?:times|cdot)(?![a-z])|(?<=\d) x (?=\d)", "*"),
        (r"\\div", "/"),
        (r"\\approx", "="),
        (r"(?<![\\a-zA-Z])(sqrt|pi)\b", r"\\\1"),
        (r"\\frac\s*(\d)\s*(\d|(?=\{))", r"\\frac{\1}\2"),  # \frac12
        (r"\s+", " "),
        (rf"(?<![\d.])(\d[\d.]*) ?({SCALE})(?![a-z])", r"\1 \2"),
        (r"(?<![\d.^/])(\d+)(?: ?\\frac\{(\d+)\}\{(\d+)\}| (\d+)/(\d+))", r"(\1+\2\4/\3\5)"),  # 1 1/2
    ]
]
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_DECIMAL_COMMA = re.compile(r" *-?\d+,\d+\.?")  # 2,5; a list would have a space
_SCALED = re.compile(rf" ({SCALE})(?![a-z])")
_UNIT = re.compile(
    r"""(?: (?<=[\d})]) | (?<=\\pi) )
    (?: \ ?[\u3400-\u9fff]+
      | (?: \ (?!(?:or|and|[ap]m|sin|cos|tan|log|ln|squared|cubed)\b) (?:[^\W\d_]{2,}+|[mgshl]\b) | [ckm]m | kg )
        (?:[ /'-]+[^\W\d_]++)* (?:\ ?\^\{?[23]\}?)?
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
_BRACKET_OR_SEPARATOR = re.compile(r"[(\[{]|[)\]}]|, ?(?:and |or )?| (?:and|or) ")
_BRACKETED = re.compile(r"(\\\{|[(\[])(.*?)(\\\}|[)\]])")
_NAME = re.compile(r"[^\W\d][\w ]*(?:\(\w+\))?|\\[a-z]+")
_DIGITS_COMPARED = 11
_RELATION = re.compile(f"({RELATION})")
_MIRRORED = {">": "<", "≥": "≤"}
_CODE_NUMBER = re.compile(r"0\d+")  # 02134 is not 2134
_UNIT_SIGN = re.compile(r"[$€£¥%]|(?<![\\a-zA-Z])[^\W\d_]++(?:\^\{?\d|[²³])?")


def canonical_value(written: str) -> Value | None:
    """A fraction where the value is rational, else a string that equal values share. None if it is blank.

    Currencies, units, degrees and percent signs are dropped, since a solution may leave them out: see `units_in`.
    """
    if len(written) > LONGEST_FORMULA:
        return "".join(written.split()) or None
    plain = written.translate(_SYMBOLS).replace("{,}", ",").replace(r",\!", ",")
    plain = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), plain)
    plain = plain.replace(",", ".") if _DECIMAL_COMMA.fullmatch(plain) else plain
    for pattern, replacement in _REWRITES:
        plain = pattern.sub(replacement, plain)
    plain = plain.strip(" *").rstrip(" .,;。")
    return (_collection(plain) or _single(plain)) if plain else None


def units_in(written: str) -> list[str]:
    """What `canonical_value` drops of a number: its currency, its unit, and any name that it is given."""
    if isinstance(value := canonical_value(written), str) and not value.startswith("≈"):
        return (
            re.findall(r"(?<![\\\w])(?:[a-z]{2,}|(?<=\d )[a-z])\b", written)
            if _RELATION.search(written)
            else []
        )
    formula = re.fullmatch(DELIMITED_FORMULA, written.strip(" ."), re.VERBOSE)
    plain = re.sub(rf"\\(?:begin|end)\{{\w+\*?\}}|sqrt|pi|π|{SCALE}|(?<=\d) ?[ex] ?(?=[-+]?\d)", " ", written)
    return list(dict.fromkeys(_UNIT_SIGN.findall(plain.strip(" .$") if formula else plain)))


def _collection(plain: str) -> str | None:
    """A list or a set, in any order; or a tuple or an interval, in its own."""
    if len(members := _members(plain)) > 1:
        names = [member.rpartition("=")[0].strip() for member in members]
        if len(set(names) - {""}) < 2:  # Names matter only where they differ, as in x = 1, y = 2.
            names = [""] * len(members)
        return ",".join(
            sorted(f"{name}{_single(member)}" for name, member in zip(names, members, strict=True))
        )
    bracketed = _BRACKETED.fullmatch(plain.rpartition("=")[2].strip())
    if not bracketed or len(members := _members(bracketed[2])) < 2:
        return None
    values = [str(_single(member)) for member in members]
    return (
        ",".join(sorted(values)) if bracketed[1] == r"\{" else bracketed[1] + ",".join(values) + bracketed[3]
    )


def _members(plain: str) -> list[str]:
    members, start, depth = [], 0, 0
    for mark in _BRACKET_OR_SEPARATOR.finditer(plain):
        if mark[0] in "([{":
            depth += 1
        elif mark[0] in ")]}":
            depth -= 1
        elif depth == 0:
            members.append(plain[start : mark.start()].strip())
            start = mark.end()
    return [*members, plain[start:].strip()]


def _inequality(parts: list[str]) -> str:
    """Its sides and signs, read from the smaller side."""
    sides, signs = [str(_single(side.strip())) for side in parts[::2]], list(map(_sign, parts[1::2]))
    if all(sign in _MIRRORED for sign in signs):
        sides, signs = sides[::-1], [_MIRRORED[sign] for sign in reversed(signs)]
    return "".join(side + sign for side, sign in zip(sides, [*signs, ""], strict=True))


def _sign(written: str) -> str:
    name = written.lstrip("\\")[:2]
    return {"le": "≤", "<=": "≤", "ge": "≥", ">=": "≥", "ne": "≠", "!=": "≠", "lt": "<", "gt": ">"}.get(
        name, name
    )


def _single(plain: str) -> Value:
    if len(parts := _RELATION.split(plain)) > 1:
        return _inequality(parts)
    if _CODE_NUMBER.fullmatch(plain):
        return plain
    left, _, right = (side.strip() for side in plain.rpartition("="))
    first = left.partition("=")[0].strip()
    # "x = 5" and "2 + 3 = 5" give 5, but the equation "x + y = 5" is an answer as a whole.
    if right and (_NAME.fullmatch(first) or not re.search(r"(?<![\\a-z])[a-z]", first)):
        plain = right
    formula = _UNIT.sub("", _SCALED.sub(lambda scale: f"*10^{SCALES[scale[1]]}", plain))
    is_word = formula.strip("()").isalpha()
    number = None if is_word else calculate(formula)
    if number is None:
        return (
            uncapitalised(formula.strip("()"))
            if is_word
            else re.sub(r"\{(.)\}", r"\1", plain.replace(" ", "")).casefold()
        )
    return number if isinstance(number, Fraction) else _rounded(number)


def _rounded(number: float) -> Value:
    """The square root of 4 is 2 again. An irrational value is known by its leading digits."""
    simple = Fraction(number).limit_denominator(1000)
    if abs(number) < 1e6 and math.isclose(simple, number, rel_tol=1e-14):
        return simple
    return f"≈{number:.{_DIGITS_COMPARED}g}"
