"""Whether a candidate gives a gold answer, for labelling samples when there is no better judge."""

from dataclasses import replace
from itertools import chain

from grm_rerank.text.gists import MAKES_ANOTHER_THING, Core, gist_of
from grm_rerank.text.maths import final_value, is_calculation, is_worked_solution, stated_answer
from grm_rerank.text.questions import Question, read_question
from grm_rerank.text.refusals import is_refusal
from grm_rerank.text.terms import denials, sentences_of
from grm_rerank.text.tokens import Token, is_chinese
from grm_rerank.text.words import NEGATIONS, STOP_WORDS

_PARAPHRASED_FROM = 4  # words; a gold answer this long is seldom given word for word


def gives_answer(question: str, candidate: str, gold: str) -> bool:
    """A worked solution must end in the gold value. Any other text must assert the gold answer's words.

    The gold answer may itself be a worked solution, and then means its result.
    """
    if not gold.strip() or not candidate.strip():
        return False
    if candidate.strip().casefold() == gold.strip().casefold():
        return True
    if is_refusal(candidate) or is_refusal(gold):
        return is_refusal(candidate) and is_refusal(gold)
    asked = read_question(question)
    worked, gold_is_worked = is_worked_solution(candidate), is_worked_solution(gold)
    given, wanted = gist_of(asked, candidate, worked), gist_of(asked, gold, gold_is_worked)
    if wanted.core.is_a_choice:
        return given.core == wanted.core
    if worked or gold_is_worked or is_calculation(candidate) or is_calculation(gold):
        value = final_value(gold)
        if value is not None and not str(value).isalpha():
            return final_value(candidate) == value or given.core == wanted.core
    gold_sentences = sentences_of(stated_answer(gold, gold_is_worked))
    expected = list(chain(*gold_sentences))
    if all(token.shape == "pause" for token in expected):
        return gold.strip() in candidate.split()
    said = sentences_of(stated_answer(candidate, worked))
    if len(gold_sentences) > 1:  # "Oh! What a Lovely War" is in no one sentence.
        said = [list(chain(*said))]
    return _asserts(asked, said, given.core, expected)


def _asserts(question: Question, sentences: list[list[Token]], core: Core, gold: list[Token]) -> bool:
    if any(token.word in NEGATIONS for token in gold):  # "never let me go" denies nothing.
        question = replace(question, negated=True)
    asserted = [
        [token for token, is_denied in zip(each, denials(question, each), strict=True) if not is_denied]
        for each in sentences
    ]
    said, expected = list(chain(*asserted)), _content(gold)
    if _is_ruled_out(question, core, said, expected):
        return False
    is_a_list = any(token.word in ("and", "und") for token in gold)
    return (
        any(_holds(sentence, expected) for sentence in asserted)
        or (not is_a_list and not core.keys <= question.roots and _is_short_for(core, expected))
        or _paraphrases(question, said, expected)
    )


def _content(gold: list[Token]) -> list[Token]:
    """Without the small words, unless they are all that there is, or last: "Vitamin A" needs its "A"."""
    *others, last = (token for token in gold if token.shape != "pause")
    content = [token for token in others if token.word not in STOP_WORDS or is_chinese(token)]
    return [*(content if content or last.word not in STOP_WORDS else others), last]


def _is_ruled_out(question: Question, core: Core, said: list[Token], expected: list[Token]) -> bool:
    """Whether the gold answer is there only as one guess of several, or as a remark on another number."""
    keys = {token.key for token in expected}
    offered = {token.shape for token in said if token.key in core.keys}
    if core.hedged and keys < core.keys and "word" not in offered:  # "Dawn or sunrise" are only synonyms.
        return True
    is_a_count = len(expected) == 1 and expected[0].shape == "number" and not _is_year(expected[0])
    return question.wants_number and is_a_count and "number" in offered and keys.isdisjoint(core.keys)


def _holds(sentence: list[Token], expected: list[Token]) -> bool:
    keys = [token.key for token in expected]
    if all(token.shape == "number" or is_chinese(token) for token in expected):  # Their order matters.
        return f" {' '.join(keys)} " in f" {' '.join(token.key for token in sentence)} "
    return _standing_alone(sentence, keys).issuperset(keys)


def _standing_alone(sentence: list[Token], wanted: list[str]) -> set[str]:
    """The keys of a sentence, less the "York" of "New York" and an "a" that is only an article."""
    keys = set()
    for place, token in enumerate(sentence):
        before, after = sentence[max(place - 1, 0) : place], sentence[place + 1 : place + 2]
        modifiers = {each.key for each in before if each.shape == "name"} & MAKES_ANOTHER_THING
        is_article = token.word == "a" and (token.shape == "word" or not before)
        if modifiers.issubset(wanted) and not (is_article and after and after[0].shape != "pause"):
            keys.add(token.key)
    return keys


def _is_short_for(core: Core, expected: list[Token]) -> bool:
    """As "Darwin" is for "Charles Darwin", and "1859" for "24 November 1859"."""
    keys, last = frozenset(token.key for token in expected), expected[-1]
    may_be_shortened = (
        _is_year(last) or len(core.keys) > 1 or all(token.shape == "name" for token in expected)
    )
    return may_be_shortened and last.key in core.keys and core.keys < keys and core.agrees_with(Core(keys))


def _paraphrases(question: Question, said: list[Token], expected: list[Token]) -> bool:
    """It may leave out the words that the question holds, and up to a third of a long gold answer."""
    keys = {token.key for token in said}
    new = [
        token for token, restated in zip(expected, question.restates(expected), strict=True) if not restated
    ]
    missing = [token for token in new if token.key not in keys]
    if any(map(is_chinese, new)) or any(
        token.shape == "number" or token.word in NEGATIONS for token in missing
    ):
        return False
    if len(new) >= _PARAPHRASED_FROM:
        return 3 * len(missing) <= len(new)
    return 0 < len(new) < len(expected) and _holds(said, new)


def _is_year(token: Token) -> bool:
    return token.key.isdigit() and len(token.key) == 4
