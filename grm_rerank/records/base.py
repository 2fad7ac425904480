"""The base class of every record, and the validation that records share."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, TypeAlias

from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    StrictStr,
    ValidationError,
)

from grm_rerank.errors import InputError
from grm_rerank.records.defaults import MAX_TEXT_CHARACTERS

Array: TypeAlias = NDArray[Any]


def checked_text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has half an emoji (a lone surrogate) at character {error.start}") from None
    return text


Text = Annotated[StrictStr, AfterValidator(checked_text)]


def as_fields(value: Any) -> Any:
    """Turn an SDK's pydantic object into a dict of its fields that are not None. Anything else stays as it is."""
    return value.model_dump(exclude_none=True, warnings=False) if isinstance(value, BaseModel) else value


def checked_threshold(threshold: Any, name: str = "threshold") -> float | None:
    if threshold is None:
        return None
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {threshold!r:.40}")
    return float(threshold)


def describe(problems: Sequence[Mapping[str, Any]]) -> str:
    """The most specific of pydantic's complaints, on one line and without the input."""
    problem = max(problems, key=lambda problem: (problem["type"] == "value_error", len(problem["loc"])))
    # Pydantic adds the name of a union's branch, such as "list[str]", to the place.
    place = [
        str(part) for part in problem["loc"] if "[" not in str(part) and part not in ("str", "int", "body")
    ]
    message: str = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(place)}: {message}" if place else message


class Record(BaseModel):
    """A frozen model that reports bad values as `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(describe(error.errors())) from None
