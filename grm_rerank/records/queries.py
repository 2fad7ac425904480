"""What goes in: a question with its context, its tools and its candidates, and the same with labels."""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictInt,
    field_validator,
    model_validator,
)

from grm_rerank.records.base import Record, Text, checked_text
from grm_rerank.records.calls import as_json, calls_of
from grm_rerank.records.defaults import MAX_CANDIDATES, MAX_QUERY_CHARACTERS
from grm_rerank.records.messages import RESULT_ROLES, as_messages, message_text, reply_text_of
from grm_rerank.records.tools import as_tools, function_of, schema_of

Kind: TypeAlias = Literal["options", "samples", "single"]
# Messages and tools may be any API's or framework's, as dicts or as its own objects.
Question: TypeAlias = str | Sequence[Any]
Tools: TypeAlias = Sequence[Any] | None
Context: TypeAlias = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any] | Sequence[Any]] | None


def _structures_as_text(context: Any) -> Any:
    """Write structured context as JSON. A mapping, or a mapping or list within a list, is one passage.

    An empty mapping as the context means that retrieval found nothing.
    """
    if isinstance(context, Mapping):
        return _as_json(context) if context else []
    if isinstance(context, list | tuple):
        return [_as_json(each) if isinstance(each, Mapping | list | tuple) else each for each in context]
    return context


def _plain_part(part: Any) -> Any:
    """Convert a value that JSON cannot hold. An array or a data frame is not printed, which would cut it short."""
    if hasattr(part, "itertuples"):
        return part.to_dict("records")
    return (
        part.tolist() if hasattr(part, "tolist") else dict(part) if isinstance(part, Mapping) else str(part)
    )


def _as_json(structure: Any) -> str:
    try:
        return json.dumps(structure, ensure_ascii=False, default=_plain_part)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot be written as JSON: {error}") from None


Passages = Annotated[
    Text | list[Text] | None,
    BeforeValidator(_structures_as_text, json_schema_input_type=str | dict[str, Any] | list[Any] | None),
]


def _checked_tools(tools: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
    checked_text(_as_json(tools))
    for number, tool in enumerate(tools or ()):
        match function_of(tool):
            case {"name": str()} as function if isinstance(schema := schema_of(function), dict):
                properties, required = schema.get("properties"), schema.get("required")
                if isinstance(properties, dict | None) and isinstance(required, list | None):
                    continue
        raise ValueError(f"tool {number} needs a name, and its parameters must be a JSON Schema")
    return tools or None


Offered = Annotated[list[dict[str, Any]] | None, BeforeValidator(as_tools), AfterValidator(_checked_tools)]


class Sample(Record):
    """One generated answer. One whose `finish_reason` is "length" wins only if all were cut off.

    One that ended in "content_filter" or "refusal" never wins.
    """

    text: Text
    finish_reason: str | None = None

    def __init__(self, /, text: str | None = None, finish_reason: str | None = None, **others: Any) -> None:
        # Pydantic passes a dict's items here, so it must be left to complain of missing and unknown ones.
        super().__init__(text=text, finish_reason=finish_reason, **others)

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"

    @property
    def filtered(self) -> bool:
        return self.finish_reason in ("content_filter", "refusal")


# A candidate is a text, a `Sample`, a tool call, a list of tool calls, or a message.
Candidates: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Prompt(Record):
    """A question and its context, before there are candidates."""

    question: Annotated[Text | list[dict[str, Any]], BeforeValidator(as_messages)]
    context: Passages = None
    tools: Offered = None

    if TYPE_CHECKING:  # Any sequence or mapping may go in; it is stored as a list or a dict.

        def __init__(self, *, question: Question, context: Context = None, tools: Tools = None) -> None: ...

    @model_validator(mode="after")
    def _has_a_question(self) -> Self:
        for number, message in enumerate(self.messages):
            if not isinstance(message.get("role"), str):
                raise ValueError(f"message {number} has no role")
            try:
                checked_text(f"{message_text(message)}{message['role']}")
            except ValueError as error:
                raise ValueError(f"message {number}: {error}") from None
        if self.last_user_turn is None:
            raise ValueError("the messages hold no user message to read as the question")
        if not self.question_text.strip():
            raise ValueError("the question is blank")
        if self.size > MAX_QUERY_CHARACTERS:
            raise ValueError(
                f"the texts have {self.size:,} characters; the limit is {MAX_QUERY_CHARACTERS:,}"
            )
        return self

    @property
    def messages(self) -> list[dict[str, Any]]:
        if isinstance(self.question, str):
            return [{"role": "user", "content": self.question}]
        return self.question

    @property
    def last_user_turn(self) -> int | None:
        turns = [turn for turn, message in enumerate(self.messages) if message["role"] == "user"]
        return max(turns, default=None)

    @property
    def question_text(self) -> str:
        return message_text(self.messages[self.last_user_turn or 0])

    @property
    def tool_results(self) -> list[str]:
        """What tools have returned since the question."""
        later = self.messages[self.last_user_turn :]
        return [text for turn in later if turn["role"] in RESULT_ROLES and (text := message_text(turn))]

    @property
    def uses_tools(self) -> bool:
        """Whether any tools are on offer, or have been called."""
        return bool(self.tools) or any(
            turn["role"] in RESULT_ROLES or calls_of(turn) for turn in self.messages
        )

    @property
    def passages(self) -> list[str]:
        passages = [self.context] if isinstance(self.context, str) else self.context or []
        return [passage for passage in passages if passage.strip()]

    @property
    def size(self) -> int:
        """The characters in all its texts."""
        return sum(map(len, [*map(message_text, self.messages), *self.passages]))

    def answered_by(self, candidates: Candidates = ("",)) -> "Query":
        """Make a query with these candidates. The default, one blank, is enough to find the direction to judge it."""
        return Query(question=self.question, context=self.context, tools=self.tools, candidates=candidates)


def checked_candidates(candidates: Any) -> Any:
    if isinstance(candidates, str | bytes):
        raise ValueError("got one string, not a list of candidates")
    if isinstance(candidates, Set):
        raise ValueError("a set has no order; pass a list")
    if hasattr(candidates, "__len__") and len(candidates) > MAX_CANDIDATES:
        raise ValueError(f"there are {len(candidates):,}; the limit is {MAX_CANDIDATES:,}")
    if isinstance(candidates, Mapping):
        return {label: candidate_text(each) for label, each in candidates.items()}
    return list(map(candidate_text, candidates)) if isinstance(candidates, list | tuple) else candidates


def candidate_text(candidate: Any) -> Any:
    """Turn tool calls into their JSON, and a message without calls into its text."""
    if isinstance(candidate, str | Sample):
        return candidate
    with suppress(RecursionError):
        if calls := calls_of(candidate):
            return as_json(calls)
    return candidate if (text := reply_text_of(candidate)) is None else text


class Query(Prompt):
    """A question with candidates to pick among. `id` comes back in the `Pick`."""

    candidates: list[Text | Sample] | dict[Text, Text | Sample]
    id: Text | StrictInt | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            question: Question,
            candidates: Candidates,
            context: Context = None,
            tools: Tools = None,
            id: str | int | None = None,
        ) -> None: ...

    @field_validator("candidates", mode="before")
    @classmethod
    def _is_a_list(cls, candidates: Any) -> Any:
        # A one-shot iterator would be spent by the first branch of the union that tried it.
        return checked_candidates(list(candidates) if hasattr(candidates, "__next__") else candidates)

    @field_validator("candidates")
    @classmethod
    def _is_not_empty(cls, candidates: Any) -> Any:
        if not candidates:
            raise ValueError("there are no candidates")
        return candidates

    @property
    def labels(self) -> list[str] | None:
        return list(self.candidates) if isinstance(self.candidates, dict) else None

    @property
    def samples(self) -> list[Sample]:
        given = self.candidates.values() if isinstance(self.candidates, dict) else self.candidates
        return [Sample(candidate) if isinstance(candidate, str) else candidate for candidate in given]

    @property
    def size(self) -> int:
        return super().size + sum(len(sample.text) for sample in self.samples)


class Example(Record):
    """A labelled question.

    It has `candidates` and the indices of the `correct` ones, which may be none, or else only gold `answers`,
    to be sampled and labelled. `cut_off` lists the candidates that a length limit ended. Examples of one
    `group` stay on one side of every split. `wrong_spans` has, for each candidate, the `[start, end)` spans of
    its characters that are wrong. `baseline` has your own score of each, for `evaluate` to compare with.
    """

    question: Text | list[dict[str, Any]]
    candidates: list[Text] = Field(default_factory=list)
    correct: list[int] = Field(default_factory=list)
    context: Passages = None
    tools: Offered = None
    answers: list[Text] | None = None
    cut_off: list[int] = Field(default_factory=list)
    group: Text | StrictInt | None = None
    id: Text | StrictInt | None = None
    wrong_spans: list[list[tuple[int, int]]] | None = None
    baseline: list[float | None] | None = None

    _is_a_list = field_validator("candidates", mode="before")(checked_candidates)

    @field_validator("correct", "cut_off", mode="before")
    @classmethod
    def _holds_indices(cls, indices: Any) -> Any:
        marks = [str(index) for index in indices] if hasattr(indices, "__iter__") else []
        if len(set(marks)) < len(marks) or {"True", "False"} & set(marks):
            raise ValueError(
                "must list the candidates' indices, each once, and not a true or false for every candidate"
            )
        return indices

    @model_validator(mode="after")
    def _is_labelled(self) -> Self:
        _ = self.prompt  # Making one checks the question.
        if not self.candidates and self.answers is None:
            raise ValueError("an example needs candidates, or gold answers to sample against")
        if self.candidates and "correct" not in self.model_fields_set:
            raise ValueError("the candidates need `correct`, the indices of the right ones ([] if none is)")
        if self.baseline is not None and len(self.baseline) != len(self.candidates):
            raise ValueError(f"baseline needs a score for each of the {len(self.candidates)} candidates")
        for index in (*self.correct, *self.cut_off):
            if not 0 <= index < len(self.candidates):
                raise ValueError(f"index {index} is not among the {len(self.candidates)} candidates (from 0)")
        return self

    @model_validator(mode="after")
    def _spans_fit(self) -> Self:
        if self.wrong_spans is None:
            return self
        if len(self.wrong_spans) != len(self.candidates):
            raise ValueError(
                f"wrong_spans needs a list of spans for each of the {len(self.candidates)} candidates"
            )
        for index, (text, spans) in enumerate(zip(self.candidates, self.wrong_spans, strict=True)):
            if spans and index in self.correct:
                raise ValueError(f"candidate {index} is marked correct, but has wrong_spans")
            for start, end in spans:
                if not 0 <= start < end <= len(text):
                    raise ValueError(
                        f"wrong span [{start}, {end}) is not in the {len(text)} characters of candidate {index}"
                    )
        return self

    @property
    def prompt(self) -> Prompt:
        return Prompt(question=self.question, context=self.context, tools=self.tools)

    def query(self) -> Query:
        """The same question without its labels."""
        samples: list[str | Sample] = [
            Sample(text, "length") if index in self.cut_off else text
            for index, text in enumerate(self.candidates)
        ]
        return Query(
            question=self.question, candidates=samples, context=self.context, tools=self.tools, id=self.id
        )
