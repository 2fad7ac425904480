"""Every error that the library raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from grm_rerank.direction.direction import Direction


class GrmError(Exception):
    """The base of all our errors."""


class InputError(GrmError, ValueError):
    """An argument, a file or a row is wrong, and the caller can mend it."""


class DirectionError(InputError):
    """A direction is missing, damaged, too new, or made for another model."""


class ModelError(GrmError):
    """A model cannot be loaded or gave no usable result."""


class GeneratorError(GrmError):
    """A generator did not give the samples asked of it."""


class MissingExtraError(GrmError, ImportError):
    """An optional dependency is not installed."""


class CertificationError(GrmError):
    """The examples cannot certify `max_error`.

    `direction` is the fit, without a threshold. `best_error` estimates the lowest rate that they can certify.
    """

    def __init__(self, message: str, direction: "Direction", best_error: float) -> None:
        super().__init__(message, direction, best_error)  # All in `args`, so that it survives pickling.
        self.direction = direction
        self.best_error = best_error

    def __str__(self) -> str:
        return str(self.args[0])


class GrmWarning(UserWarning):
    """A call went through, but probably not as its caller meant."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. It comes with grm-rerank's '{extra}' extra: "
            f'in the checkout, run pip install ".[{extra}]"'
        ) from error


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
