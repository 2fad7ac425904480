"""Which rows of one candidate each belong to the same question."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

RowId: TypeAlias = str | int | None


def wording(*texts: str | list[Any] | None) -> tuple[str, ...]:
    """What rows must share to be joined: a stray or no-break space makes no difference."""
    return tuple(" ".join(str(text or "").split()) for text in texts)


def question_keys(
    wordings: Sequence[Hashable], ids: Sequence[RowId], files: Sequence[Hashable]
) -> list[Hashable]:
    """A key for each row, which the rows of one question share.

    Ids that never repeat in a file only number the rows. Others name questions, and keep apart those worded alike.
    """
    ids_name_questions = None not in ids and len(set(zip(files, ids, strict=True))) < len(ids)
    return list(zip(wordings, ids, strict=True) if ids_name_questions else wordings)
