"""The user's own predictions or scores, as a number for each candidate."""

import math
from contextlib import suppress
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.answer_keys import AnswerKey, allowed_readings, possible_readings
from grm_rerank.files.fields import Fields
from grm_rerank.files.options import Options
from grm_rerank.files.values import as_mark, as_text, is_blank, plain, unpacked


def read_baseline(fields: Fields, options: Options, index_base: int | None) -> list[float | None] | AnswerKey:
    """A prediction names an option as an answer does, and so can be read only beside the other rows'."""
    if "baseline" not in fields:
        raise fields.missing("baseline", "baseline")
    value, count = unpacked(fields.take("baseline", "your baseline")), len(options.texts)
    if value is None:
        return [None] * count
    if not isinstance(value, list) and count > 1:
        column, allowed = fields.name("baseline"), allowed_readings("baseline", value, index_base)
        return AnswerKey(fields.place, column, value, possible_readings(value, column, options, allowed))
    scores = value if isinstance(value, list) else [value]
    if len(scores) != count:
        raise InputError(f"the baseline has {len(scores)} scores for {count} candidates")
    return list(map(_score, scores))


def _score(value: Any) -> float | None:
    if is_blank(plain(value)):
        return None
    with suppress(ValueError):
        return None if math.isnan(number := float(as_text(value))) else number
    return float(as_mark(value))
