"""Answers written out as text: gold answers, and right ones beside wrong ones."""

from collections.abc import Mapping
from typing import Any

from grm_rerank.files.columns import plain_name
from grm_rerank.files.fields import Fields
from grm_rerank.files.values import as_list, as_text, plain, unpacked


def gold_answers(fields: Fields) -> list[str]:
    """An empty list, unlike a blank cell, says that the question has no answer."""
    names = fields.preferring_chosen("answer", "answer_text", "answers", "reference")
    filled = [name for name in names if fields[name] is not None]
    if not filled:
        raise fields.missing("answer", *names)
    filled = [name for name in filled if name != "reference"] or filled
    return list(dict.fromkeys(text for name in filled for text in _listed(fields, name, "gold answers")))


def gold_beside_candidates(fields: Fields) -> list[str] | None:
    """The gold answers of a row whose candidates have been marked already."""
    if fields["answers"] is not None:
        return _listed(fields, "answers", "gold answers")
    if plain_name(fields.name("answer")) != "gold" or fields.name("answer") in fields.taken:
        return None
    listed = unpacked(fields["answer"])
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        return None  # It may be a letter or a position.
    return _listed(fields, "answer", "gold answers")


def lists_wrong_answers(fields: Fields) -> bool:
    return "wrong_answers" in fields or "wrong_answer" in fields


def right_and_wrong(fields: Fields) -> tuple[list[str], list[str]]:
    right = _first_filled(fields, "right candidates", "answer", "answers", "reference")
    return right, _first_filled(fields, "wrong candidates", "wrong_answers", "wrong_answer")


def _listed(fields: Fields, name: str, role: str) -> list[str]:
    """Only a field with a plural name has its text divided into several answers."""
    value = fields.take(name, role)
    if isinstance(value, str) and name.endswith("answers"):
        value = unpacked(value)
        return _texts(value if isinstance(value, Mapping) else as_list(value))
    spells_a_list = isinstance(value, str) and value.startswith(('["', "['"))
    return _texts(unpacked(value) if spells_a_list else value)


def _first_filled(fields: Fields, role: str, *names: str) -> list[str]:
    for name in fields.preferring_chosen(*names):
        if answers := _listed(fields, name, role):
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
