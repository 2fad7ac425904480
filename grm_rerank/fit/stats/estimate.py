"""A figure that carries its 95% interval."""

from typing import Any, Self

from pydantic_core import CoreSchema, core_schema


class Estimate(float):
    """A float with `low` and `high`. In JSON it is `{"value": ..., "low": ..., "high": ...}`."""

    low: float
    high: float

    def __new__(cls, value: float, low: float, high: float) -> Self:
        estimate = super().__new__(cls, value)
        estimate.low, estimate.high = float(low), float(high)
        return estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (float(self), self.low, self.high)

    def shown(self, style: str) -> str:
        """For example, `shown(".1%")` is "58.0% (53.1% to 62.7%)"."""
        return f"{self:{style}} ({self.low:{style}} to {self.high:{style}})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda given: given if isinstance(given, cls) else cls(**given),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda estimate: {"value": float(estimate), "low": estimate.low, "high": estimate.high}
            ),
        )
