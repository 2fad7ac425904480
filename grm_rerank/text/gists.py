"""What an answer says in reply to its question, apart from how it says it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from grm_rerank.text.choices import chosen, verdict
from grm_rerank.text.cores import core_of
from grm_rerank.text.maths import final_value, is_calculation, stated_answer
from grm_rerank.text.questions import Question
from grm_rerank.text.terms import Term, new_terms, sentences_of
from grm_rerank.text.words import words

_LONGEST = 10_000  # characters read; an answer comes to its point before that
MAKES_ANOTHER_THING = frozenset(words("new north south east west bc"))  # York is not New York
_CHOICE = "choice "  # begins the key of a yes, a no or an option


@dataclass(frozen=True)
class Core:
    """The words that answer the question: "Paris", of "It is Paris, on the Seine"."""

    keys: frozenset[str]
    hedged: bool = False  # they are alternatives

    @property
    def is_a_choice(self) -> bool:
        return all(key.startswith(_CHOICE) for key in self.keys)

    def agrees_with(self, other: "Core") -> bool:
        """One may be fuller than the other, as "Charles Darwin" and "Darwin" are, but not differ from it."""
        if self.hedged or other.hedged:
            return self == other
        is_nested = self.keys <= other.keys or other.keys <= self.keys
        return is_nested and MAKES_ANOTHER_THING.isdisjoint(self.keys ^ other.keys)


@dataclass(frozen=True)
class Gist:
    core: Core
    weights: dict[str, float]  # all that it says, by key, and how much of the answer each carries


def gist_of(question: Question, text: str, worked: bool = False) -> Gist:
    """`worked` takes the text for a worked solution, of which only the result counts."""
    if (worked or is_calculation(text)) and not question.options and not question.yes_or_no:
        value = final_value(text)
        if value is not None and not str(value).isalpha():  # A word is compared as words are.
            return _exactly([str(value)])
    text = stated_answer(text, worked)[:_LONGEST]
    sentences = sentences_of(text)
    if said := verdict(question, sentences):
        return _exactly([f"{_CHOICE}{said}"])
    if question.options and (places := chosen(question, text, sentences)):
        return _exactly(f"{_CHOICE}{place}" for place in places)
    # With nothing new in it, the answer lies among the question's own words.
    terms = new_terms(question, sentences) or new_terms(replace(question, roots=frozenset()), sentences)
    if not terms:
        return _exactly([" ".join(words(text)) or text.strip()])
    core = Core(*core_of(question, terms))
    return Gist(core, _weights(terms, core))


def _exactly(alternatives: Iterable[str]) -> Gist:
    weights = dict.fromkeys(alternatives, 1.0)
    return Gist(Core(frozenset(weights), hedged=len(weights) > 1), weights)


def _weights(terms: list[Term], core: Core) -> dict[str, float]:
    """Names, numbers, early words and the core count most. The exact factors matter little."""
    weights: dict[str, float] = {}
    for place, term in enumerate(terms):
        weight = (0.4 if term.shape == "word" else 1.0) / (1 + 0.15 * place)
        weight *= 0.5 if term.sentence > terms[0].sentence else 1
        weight *= 2 if term.key in core.keys else 1
        weights.setdefault(term.key, weight)
    return weights
