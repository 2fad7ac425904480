"""Reduce all the ways to write a mathematical value to one form, using a calculator whose time is bounded."""

import math
import re
import zlib
from fractions import Fraction
from typing import TypeAlias

from grm_rerank.text.words import SCALES, uncapitalised

Number: TypeAlias = Fraction | float

_TOKEN = re.compile(r"\d+\.?\d*(?:e[+-]?\d{1,3}(?!\d))?|\.\d+|\\[a-zA-Z]+|[a-zA-Z]+|\S", re.ASCII)
_CLOSING = {"(": ")", "{": "}", "[": "]"}
_GREEK = {
    rf"\{name}" for name in ("alpha", "beta", "gamma", "theta", "lambda", "mu", "sigma", "phi", "omega")
}
_MOST_TOKENS = 120  # Keeps the recursion shallow too.
_MOST_BITS = 4096
_MOST_LETTERS = 2  # "xy" is a product, but "dog" is a word, and must not equal "god".

Value: TypeAlias = Fraction | str

LONGEST_FORMULA = 400  # Anything longer is compared as text.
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


def calculate(formula: str) -> Number | None:
    """The value of plain or LaTeX arithmetic: exact where it is rational, and None where it cannot be read.

    Each variable stands for an arbitrary fixed number, so equal expressions come out equal.
    """
    tokens = _TOKEN.findall(formula)
    if len(tokens) > _MOST_TOKENS:
        return None
    parser = _Parser(tokens)
    try:
        value = parser.sum()
    except (ValueError, ArithmeticError):
        return None
    return None if parser.next or (isinstance(value, float) and not math.isfinite(value)) else value


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._unread = tokens[::-1]

    @property
    def next(self) -> str:
        return self._unread[-1] if self._unread else ""

    def _take(self, *tokens: str) -> bool:
        return self.next in tokens and bool(self._unread.pop())

    def sum(self) -> Number:
        value = self._product()
        while self.next in ("+", "-"):
            value = _bounded(value + self._product())  # The sign is read as part of the term.
        return value

    def _product(self) -> Number:
        value = self._signed()
        while True:
            if self._take("/"):
                value = _bounded(value / self._signed())
            elif self._take("*") or self.next[:1].isalpha() or self.next[:1] in ("(", "{", "\\"):
                value = _bounded(value * self._signed())
            else:
                return value

    def _signed(self) -> Number:
        if self._take("-"):
            return -self._signed()
        self._take("+")
        base = self._atom()
        return _power(base, self._signed()) if self._take("^") else base

    def _atom(self) -> Number:
        if not self._unread:
            raise ValueError("the formula ends early")
        token = self._unread.pop()
        if token in _CLOSING:
            value = self.sum()
            if not self._take(_CLOSING[token]):
                raise ValueError("a bracket is left open")
            return value
        if token == r"\frac":
            return self._atom() / self._atom()
        if token == r"\sqrt":
            degree = self._atom() if self.next == "[" else Fraction(2)
            return _power(self._atom(), 1 / degree)
        if token == r"\pi":
            return math.pi
        if token in _GREEK:
            return _stand_in(token)
        if token.isalpha() and len(token) <= _MOST_LETTERS:
            # Hand the second letter back, so that the power in xy^2 is of y alone.
            self._unread.extend(token[1:])
            return _stand_in(token[0])
        return _bounded(Fraction(token))


def _stand_in(variable: str) -> float:
    # The sine leaves no simple relation among the variables.
    return 1.5 + math.sin(zlib.crc32(variable.encode())) / 2


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Number) -> Number:
    if isinstance(value, Fraction) and _bits(value) > _MOST_BITS:
        raise OverflowError("the number is too long")
    return value


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if _bits(base) * abs(exponent) > 2 * _MOST_BITS:
            raise OverflowError("the power is too long")
        return _bounded(base**exponent.numerator)
    value = math.pow(base, exponent)
    if base and not value:
        raise OverflowError("the power is too small to tell from zero")
    return value


def canonical_value(written: str) -> Value | None:
    """Give a fraction for a rational value, None for blank text, or else a string that equal values share.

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
    """List what `canonical_value` drops from a number: its currency, its unit, and any name that it is given."""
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
    """Give the canonical form of several values. Order matters in a tuple or an interval, not in a list or a set."""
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
    """Write an inequality from its smaller side, so that "x > 2" and "2 < x" are equal."""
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
    """Turn a float back into a simple fraction if it is one, as the root of 4 is. Otherwise keep its leading digits."""
    simple = Fraction(number).limit_denominator(1000)
    if abs(number) < 1e6 and math.isclose(simple, number, rel_tol=1e-14):
        return simple
    return f"≈{number:.{_DIGITS_COMPARED}g}"
