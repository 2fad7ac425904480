"""The errors that the library raises on purpose. `CertificationError`, which holds a direction, is with calibration."""

from collections.abc import Iterator
from contextlib import contextmanager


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
    """Give the first line of another library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
