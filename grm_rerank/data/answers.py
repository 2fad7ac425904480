"""Answers written out as text: gold answers, and right ones beside wrong ones."""

from collections.abc import Mapping
from typing import Any

from grm_rerank.data.columns import plain_name
from grm_rerank.data.fields import Fields
from grm_rerank.data.values import as_list, as_text, plain, unpacked


def gold_answers(fields: Fields) -> list[str]:
    """An empty list, unlike a blank cell, says that the question has no answer."""
    names = fields.preferring_chosen("answer", "answer_text", "answers")
    if all(fields[name] is None for name in names):
        raise fields.missing("answer", *names)
    return list(dict.fromkeys(text for name in names for text in listed_answers(fields, name)))


def gold_beside_candidates(fields: Fields) -> list[str] | None:
    """The gold answers of a row whose candidates are marked in another column."""
    if fields["answers"] is not None:
        return listed_answers(fields, "answers")
    if plain_name(fields.name("answer")) != "gold":
        return None
    listed = unpacked(fields["answer"])
    # Anything but a list of texts may be a letter or a position.
    return _texts(listed) if isinstance(listed, list) and all(isinstance(x, str) for x in listed) else None


def lists_wrong_answers(fields: Fields) -> bool:
    return "wrong_answers" in fields or "wrong_answer" in fields


def right_and_wrong(fields: Fields) -> tuple[list[str], list[str]]:
    right = _first_filled(fields, "answer", "answers")
    return right, _first_filled(fields, "wrong_answers", "wrong_answer")


def listed_answers(fields: Fields, name: str) -> list[str]:
    """Only a field with a plural name has its text divided into several answers."""
    value = fields[name]
    if isinstance(value, str) and name.endswith("answers"):
        value = unpacked(value)
        return _texts(value if isinstance(value, Mapping) else as_list(value))
    spells_a_list = isinstance(value, str) and value.startswith(('["', "['"))
    return _texts(unpacked(value) if spells_a_list else value)


def _first_filled(fields: Fields, *names: str) -> list[str]:
    for name in fields.preferring_chosen(*names):
        if answers := listed_answers(fields, name):
            return answers
    raise fields.missing("answer", *names)


def _texts(value: Any) -> list[str]:
    texts = []
    for item in _one_or_many(value):
        if isinstance(item, Mapping) and item.keys() & {"text", "value", "aliases"}:  # SQuAD and TriviaQA.
            texts += [text for key in ("text", "value", "aliases") for text in _one_or_many(item.get(key))]
        else:
            texts.append(item)
    return [text for text in map(as_text, texts) if text.strip()]


def _one_or_many(value: Any) -> list[Any]:
    value = plain(value)
    return value if isinstance(value, list) else [value]
