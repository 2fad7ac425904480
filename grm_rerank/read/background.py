"""A prompt -> all that the model reads beside the question: tools, passages, and the turns in their own order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from grm_rerank.read.recipe import CONTEXT_TEMPLATE
from grm_rerank.read.tools import described
from grm_rerank.records.calls import written
from grm_rerank.records.defaults import WHAT_TO_DO
from grm_rerank.records.messages import Message, calls_by_id, message_text
from grm_rerank.records.queries import Prompt
from grm_rerank.text.escapes import unescaped
from grm_rerank.text.traces import final_answer

# Earlier turns are written as the last one is, so that a conversation's text only grows.
_ASKED, _ANSWERED, _RESULT = "Question: ", "Answer: ", "Result: "


class Source(NamedTuple):
    """Something that may back an answer."""

    text: str
    passage: int | None = None  # its index, if it is a passage
    lead: str = ""  # who said it, or the call that gave it
    message: int | None = None  # its index, if it is a message

    @property
    def read(self) -> str:
        return self.lead + self.text


@dataclass(frozen=True)
class Background:
    system: str = ""  # the tools, and the messages that open a chat with instructions
    history: str = ""  # its other turns before the question
    passages: str = ""
    later: str = ""  # the calls since the question, each with its result
    evidence: tuple[Source, ...] = ()  # The assistant's own turns are none.
    is_trimmed: bool = False

    @classmethod
    def of(cls, prompt: Prompt) -> "Background":
        messages, asked_at = prompt.messages, prompt.last_user_turn or 0
        opening = list(takewhile(lambda turn: turn["role"] in ("system", "developer"), messages))
        # A last turn of the assistant's may be the very answer, which must not vouch for itself.
        stop = max(at for at, turn in enumerate(messages) if turn["role"] != "assistant") + 1
        numbered = list(enumerate(messages))
        system, history, later = map(
            _turns,
            (numbered[: len(opening)], numbered[len(opening) : asked_at], numbered[asked_at + 1 : stop]),
        )
        given = [prompt.context] if isinstance(prompt.context, str) else prompt.context or []
        passages = [Source(unescaped(text), index) for index, text in enumerate(given) if text.strip()]
        return cls(
            _lines([described(prompt.tools or ()), *(each.read for each in system)]),
            _lines(each.read for each in history),
            "\n\n".join(each.text for each in passages),
            _lines(each.read for each in later),
            tuple(each for each in (*system, *history, *passages, *later) if each.text),
        )

    @property
    def sources(self) -> list[str]:
        return [each.text for each in self.evidence]

    @property
    def text(self) -> str:
        return _lines([self.system, self.history, self.passages, self.later])

    @property
    def before(self) -> str:
        """The text up to the question."""
        if not self.history:
            return _as_context(_lines([self.system, self.passages]))
        return f"{_as_context(self.system)}{self.history}\n{_as_context(self.passages)}"

    def without(self, count: int, token_starts: Callable[[str], list[int]]) -> "Background":
        """Less `count` tokens: the oldest turns go first, then the last passages, and the instructions last."""
        kept = {}
        for name, keeps_its_end in {
            "history": True,
            "passages": False,
            "later": True,
            "system": False,
        }.items():
            starts = token_starts(text := getattr(self, name))
            if count >= len(starts):
                kept[name] = ""
            elif count > 0:
                kept[name] = text[starts[count] :] if keeps_its_end else text[: starts[-count]]
            count -= len(starts)
        return replace(self, evidence=(), is_trimmed=True, **kept)


def _turns(messages: Sequence[tuple[int, Message]]) -> list[Source]:
    """With each call beside its result. What the assistant said is all lead, since it backs nothing."""
    turns: list[Source] = []
    waiting: list[tuple[object, int]] = []  # the id and the place of each call that has no result yet
    for index, message in messages:
        role, text = message["role"], message_text(message)
        if role == "assistant":
            turns += [Source("", lead=_ANSWERED + said) for said in filter(None, [final_answer(text)])]
            for id_, call in calls_by_id(message):
                waiting.append((id_, len(turns)))
                turns.append(Source("", lead=_ANSWERED + written([call])))
        elif role not in ("tool", "function"):
            turns += [Source(text, lead=_ASKED if role == "user" else f"{role}: ", message=index)] * bool(
                text
            )
            waiting.clear()
        elif own := _answered(waiting, message.get("tool_call_id")):
            waiting.remove(own)
            place = own[1]
            if WHAT_TO_DO in text:  # It never ran, and to read it would make its error familiar.
                turns[place] = Source("")
                continue
            turns[place] = Source(unescaped(text), lead=f"{turns[place].lead}\n{_RESULT}", message=index)
        else:
            turns.append(Source(unescaped(text), lead=_RESULT, message=index))
    return turns


def _answered(waiting: Sequence[tuple[object, int]], result_id: object) -> tuple[object, int] | None:
    """The call of that id or, where either has none, the first."""
    return next((each for each in waiting if result_id in (None, each[0]) or each[0] is None), None)


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _as_context(text: str) -> str:
    return CONTEXT_TEMPLATE.format(context=text) if text else ""
