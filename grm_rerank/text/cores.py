"""Which phrase of an answer is the answer itself, and not a remark upon it."""

from itertools import pairwise, takewhile

from grm_rerank.text.questions import Question
from grm_rerank.text.terms import DENIED, Term
from grm_rerank.text.tokens import UNITS
from grm_rerank.text.words import STOP_WORDS, words

# A phrase's fitness is 1 for a name or a number that comes first, and these scale it.
_PLAIN_WORDS = 0.5
_OF_THE_KIND_ASKED_FOR = 4.0
_NO_THING = 0.1  # a verb, a nationality, or something denied
_PER_PHRASE = 0.8
_PER_SENTENCE = 0.3

_VERBS = frozenset(
    words("used took take place made won wrote sang sung ate came went held built born got became")
)

_LINKS = frozenset(words("of the and und von der 和"))
_OR = frozenset(words("or oder"))


def core_of(question: Question, terms: list[Term]) -> tuple[frozenset[str], bool]:
    """The keys of the likeliest phrase, with any that an "or" offers instead; and whether there were such."""
    phrases = _phrases(terms)
    best = max(range(len(phrases)), key=lambda place: _fitness(question, phrases, place))
    rivals = _rivals(phrases[best + 1 :])
    # Of "a lion from Africa" the name alone would agree with "a hippo from Africa".
    could_be_a_thing = (
        not (question.wants_name or question.wants_number) and _fitness(question, phrases, 0) >= _PLAIN_WORDS
    )
    kept = [phrases[best], *rivals, *(phrases[:1] if could_be_a_thing else [])]
    keys = frozenset(term.key for phrase in kept for term in _head(question, phrase))
    return keys, bool(rivals) and len(keys) > 1


def _phrases(terms: list[Term]) -> list[list[Term]]:
    """Runs of terms, such as "Gulf of Mexico" and "red and blue"."""
    phrases = [terms[:1]]
    for previous, term in pairwise(terms):
        is_linked = all(token.word in _LINKS or token.shape == "name" for token in term.gap)
        if is_linked and term.sentence == previous.sentence and _is_denied(term) == _is_denied(previous):
            phrases[-1].append(term)
        else:
            phrases.append([term])
    return phrases


def _fitness(question: Question, phrases: list[list[Term]], place: int) -> float:
    """A phrase is likelier to be the answer if it is early, and of the kind that was asked for."""
    phrase = phrases[place]
    shapes = {term.shape for term in phrase}
    fitness = _PLAIN_WORDS if shapes == {"word"} else 1.0
    if (question.wants_number and "number" in shapes) or (question.wants_name and "name" in shapes):
        fitness *= _OF_THE_KIND_ASKED_FOR
    if _is_denied(phrase[0]) or all(map(_looks_like_a_verb, phrase)) or _is_nationality(phrases, place):
        fitness *= _NO_THING
    return fitness * _PER_PHRASE**place * _PER_SENTENCE ** (phrase[0].sentence - phrases[0][0].sentence)


def _is_denied(term: Term) -> bool:
    return term.key.startswith(DENIED) and term.key != DENIED


def _looks_like_a_verb(term: Term) -> bool:
    is_inflected = len(term.word) > 4 and term.word.endswith(("ed", "ly", "ing", "tten"))
    return term.shape == "word" and (is_inflected or term.word in _VERBS)


def _is_nationality(phrases: list[list[Term]], place: int) -> bool:
    """As in "by the American artist Mark Rothko", where the question's own "artist" parts the phrases."""
    (term, *others), following = phrases[place], phrases[place + 1 : place + 2]
    if others or not following or not term.gap or not term.word.endswith(("an", "ish", "ese", "ch")):
        return False
    gap = following[0][0].gap
    return bool(gap) and all(token.shape == "word" and token.word not in STOP_WORDS for token in gap)


def _head(question: Question, phrase: list[Term]) -> list[Term]:
    """A phrase without its description: "Seal", of "the British singer Seal"."""
    if any(term.shape == "number" for term in phrase[: None if question.wants_number else 1]):
        return [term for term in phrase if term.shape != "word" or term.key in UNITS]
    head = phrase[:1]
    for previous, term in pairwise(phrase):
        head = [term] if term.shape == "name" and previous.shape == "word" else [*head, term]
    return [term for term in head if not _looks_like_a_verb(term)] or head


def _rivals(following: list[list[Term]]) -> list[list[Term]]:
    """The phrases that go on "..., Lyon or Nice"."""
    listed = list(takewhile(lambda phrase: _is_or(phrase) or _gap(phrase) == [","], following))
    while listed and not _is_or(listed[-1]):
        listed.pop()
    return listed


def _is_or(phrase: list[Term]) -> bool:
    gap = _gap(phrase)
    return len(gap) <= 5 and not _OR.isdisjoint(gap) and "(" not in gap and not _is_denied(phrase[0])


def _gap(phrase: list[Term]) -> list[str]:
    return [token.word for token in phrase[0].gap]
