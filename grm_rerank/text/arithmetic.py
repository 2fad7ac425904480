"""A calculator for short formulas, whose time is bounded whatever they hold.

Computer algebra has no such bound: it works out 9^9^9^9, and only a signal to the main thread can stop it.
"""

import math
import re
import zlib
from fractions import Fraction
from typing import TypeAlias

Number: TypeAlias = Fraction | float

_TOKEN = re.compile(r"\d+\.?\d*(?:e[+-]?\d{1,3}(?!\d))?|\.\d+|\\[a-zA-Z]+|[a-zA-Z]+|\S", re.ASCII)
_CLOSING = {"(": ")", "{": "}", "[": "]"}
_GREEK = {
    rf"\{name}" for name in ("alpha", "beta", "gamma", "theta", "lambda", "mu", "sigma", "phi", "omega")
}
_MOST_TOKENS = 120  # Keeps the recursion shallow too.
_MOST_BITS = 4096
_MOST_LETTERS = 2  # "xy" is a product, but "dog" is a word, and must not equal "god".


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
