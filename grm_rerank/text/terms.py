"""The words of an answer that say something new, and whether it asserts or denies each."""

import re
from typing import NamedTuple

from grm_rerank.text.citations import without_citations
from grm_rerank.text.openers import without_openers
from grm_rerank.text.questions import Question
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.tokens import Shape, Token, is_chinese, tokens
from grm_rerank.text.words import NEGATIONS, STOP_WORDS, words

DENIED = "¬"  # begins the key of a denied term; alone, it denies the question
SPEAKER = frozenset(words("I I'm ich 我"))  # "I don't know" denies nothing

# Words that frame an answer, whatever it is.
_FILLERS = frozenset(
    words("""
    answer correct right question yes sure certain certainly course well ok okay actually indeed definitely
    think believe say guess know maybe perhaps possibly probably likely either however only just both i'd
    called named name known referred referring refers considered located situated according based
    approximately around roughly nearly between near during including now rather various several main
    commonly generally typically usually often widely
    antwort lautet richtig richtige ja glaube denke wohl vielleicht wahrscheinlich naturlich etwa entweder
    heißt genannt liegt handelt um nur
    """)
)
_ASIDES = re.compile(r"\b[Aa]s an AI(?: language)?(?: model)?|(?<=[a-z]{3})[⁰¹²³⁴-⁹]+")
_LIST_NUMBER = re.compile(r"^ *\d\d?[.)] ", re.MULTILINE)
_CHINESE_FRAMES = re.compile(r"正确|答案|认为|觉得|应该|可能|当然|大约|位于|叫做|称为|名叫|不仅|不但")
_CHINESE_LINKS = {
    "或者": " or ",
    "或": " or ",
    "还是": " or ",
    "而是": " but ",
    "但": " but ",
    "不过": " but ",
}
_CHINESE_LINK = re.compile("|".join(_CHINESE_LINKS))
_OPENS_A_CLAUSE = frozenset(
    words("but which who that while whereas because although though since when sondern aber weil")
)
# The other Chinese negations begin names too often: 非洲, 无锡, 未来.
_DENIALS = NEGATIONS - set(words("without ohne nein 无 無 非 未 否 勿"))
_DENIES_ONLY_WHAT_FOLLOWS = frozenset(words("no kein keine keinen keinem keiner keines"))


class Term(NamedTuple):
    key: str
    word: str
    shape: Shape
    sentence: int
    gap: tuple[Token, ...]  # the tokens passed over since the sentence's previous term


def sentences_of(text: str) -> list[list[Token]]:
    text = _ASIDES.sub("", without_openers(without_citations(text).strip()))
    if len(_LIST_NUMBER.findall(text)) > 1:
        text = _LIST_NUMBER.sub("", text)
    if not text.isascii():
        text = _CHINESE_LINK.sub(lambda link: _CHINESE_LINKS[link[0]], _CHINESE_FRAMES.sub("是", text))
    return [found for start, end in sentence_spans(text) if (found := tokens(text[start:end]))]


def new_terms(question: Question, sentences: list[list[Token]]) -> list[Term]:
    """Restating the question makes wrong answers look like right ones, so its words are left out."""
    terms = []
    for number, sentence in enumerate(sentences):
        is_new = [
            not restated and _has_content(question, sentence, place)
            for place, restated in enumerate(question.restates(sentence))
        ]
        denied = denials(question, sentence)
        gap_start = 0
        for place, token in enumerate(sentence):
            if is_new[place]:
                key = DENIED * denied[place] + token.key
                terms.append(Term(key, token.word, token.shape, number, tuple(sentence[gap_start:place])))
                gap_start = place + 1
        if not terms and any(denied) and sentence[0].word not in SPEAKER:
            terms.append(Term(DENIED, "", "word", number, ()))
    return terms


def denials(question: Question, sentence: list[Token]) -> list[bool]:
    """For each token, whether its clause denies it: both "It is not Paris" and "Paris is not it" do."""
    denied = [False] * len(sentence)
    if question.negated:  # "Which planet has no moon?" The answer's negation repeats the question's.
        return denied
    clause_start, denying = 0, False
    for place, token in enumerate(sentence):
        if token.shape == "pause" or token.word in _OPENS_A_CLAUSE:
            clause_start, denying = place, False
        elif token.word in ("and", "und") and not denying:
            clause_start = place
        elif not denying and _is_denial(sentence, place):
            denying = True
            if token.word not in _DENIES_ONLY_WHAT_FOLLOWS:
                denied[clause_start:place] = [True] * (place - clause_start)
        denied[place] = denying
    return denied


def _is_denial(sentence: list[Token], place: int) -> bool:
    token, following = sentence[place], sentence[place + 1 : place + 2]
    if token.word not in _DENIALS or (following and following[0].word in ("only", "just", "nur", "until")):
        return False
    if token.shape != "name" or token.word in ("not", "nicht"):
        return True
    return place == 0 and all(after.shape == "word" for after in following)  # not "No Country for Old Men"


def _has_content(question: Question, sentence: list[Token], place: int) -> bool:
    token = sentence[place]
    if token.word in ("a", "i"):  # "vitamin A", "World War I"
        before = sentence[place - 1].shape if place else "pause"
        stands_alone = all(after.shape == "pause" for after in sentence[place + 1 : place + 2])
        return token.shape == "name" and (stands_alone or before == "name")
    if token.shape == "name" and place and sentence[place - 1].word in ("the", "der"):
        return token.word != "answer"  # "The Who", "the Seine"
    if token.word == "one":
        return question.wants_number
    if token.word in _FILLERS:
        return token.shape == "name" and place > 0 and not is_chinese(token) and token.word != "answer"
    return token.shape != "pause" and not (
        token.word in STOP_WORDS or token.word in _DENIALS or token.word in _OPENS_A_CLAUSE
    )
