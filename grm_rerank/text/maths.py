"""Worked solutions: whether a text is one, and what it concludes. Only its form is read, so any language will do."""

import re
from collections.abc import Hashable
from itertools import islice, takewhile
from typing import NamedTuple

from grm_rerank.text.values import (
    DELIMITED_FORMULA,
    LONGEST_FORMULA,
    RELATION,
    SCALE,
    Value,
    canonical_value,
    units_in,
)
from grm_rerank.text.words import SCALES, uncapitalised

_ENDING = 20_000  # characters searched for a result, which bounds the time
_LONGEST_PROBLEM = 6  # sentences
_SHORTEST_PROBLEM = 12  # characters
_MOST_BOXES = 10
_BETWEEN_LISTED_BOXES = 16  # characters, as in " and y = "
_SENTENCES_BEFORE = 3  # how many earlier sentences may belong to a conclusion

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +(?=\S))")
_BRACE = re.compile(r"\\[{}]|[{}]")
_ENDS_IN_A_RELATION = re.compile(rf"\b[a-z] ?(?:{RELATION}) ?\Z")
_MARKER = re.compile(
    r"""(?<!\S)\#\#\#\#(?=\ *+[-\u2212$\\.]*\d[^\sa-z]*\ *$) | ^\#\#\#\#(?=[^\n]*+\s*+\Z)  # not a Markdown heading
    | ^A:(?![^\n]*\n\s*B:)  # not a list of options""",
    re.VERBOSE | re.MULTILINE,
)
_CLOSING_RESULT = re.compile(r"(?<!\S)#### *[-\u2212$]*\d[\d,./]{0,40} *$", re.MULTILINE)
_BARE_NUMBER = re.compile(r"[\s*]*+[-\u2212]?\d[\d,.]{0,40}+(?:/\d{1,20})?[\s*.]*+")
_TEXT_IN_LATEX = re.compile(r"\\text[a-z]{0,6}\{([^{}]*)\}")
_SAYS_NOTHING = re.compile(r"(?>(?:[\W_]|(?<=\\)(?:begin|end)\{[a-z*]+\})*)$")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)\s++(?![a-z\d])|。|(?<=\uff1f)|(?<=\d[.!?])(?=[A-Z][a-z]+:)"
)
_LETTER = re.compile(
    r"""(?<![\w)]) \( ([A-J]) \) | (?:^|:\ ) \** ([A-H]) (?: \) | \.\ (?![a-z]|[A-Z]\.) )
    | ^ \D*? (?<![\w'.°]) ([A-H]) [*.]*$""",
    re.VERBOSE,
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_QUANTITY = re.compile(
    rf"""{DELIMITED_FORMULA}
    | (?<![A-Za-z\d.)}}]) (?: [a-z] \ ? (?:{RELATION}) \ ? )? [-\u2212]? (?:\\?[$€£¥])? [-\u2212]?
      (?: \d+\ \d+/\d+ | (?:\d+(?:[,./:^]\d+)*|\.\d+|(?=[\\√])) (?:\ ?\\(?:[dt]?frac|sqrt|pi)(?:\{{[^ ]*\}})?|√\d+|π)* )
      (?<=[\d}}iπ]) (?:\ ?(?:{SCALE}))?""",
    re.VERBOSE,
)
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]+|(?<=\d)[^\W\d_]+|[%€£¥<>≤≥≠+]|(?<= )[-*/](?= )")
_OPENING_WORDS = re.compile(r"(?>(?:[*#]* ?(?!sqrt|pi\b)[^\W\d_]{2,}[*,:]* )*)(?![-+*/^=<>] )")
_HAS_A_VALUE = re.compile(r"[\d½⅓⅔¼¾π√]|\\[a-z]|\b[a-z] [-+*/=<>] [a-z]\b|(?<!\w)-[a-z]\b")
_ASSIGNMENT = re.compile(r"\W*+[a-z] ?= ?[-\u2212]?[\d.,/]++\W*+")
_SIGNED = re.compile(r"(?:(?<![\w)])[-\u2212])?\d+(?:[.,]\d+)*")
_TO_THE_NEXT_ITEM = re.compile(r"[^\n]{0,30}\n\s*+(?:[-*]|\(?[a-z\d][.)]) [^\n=]{0,80}")
_BOLD = re.compile(r"\*\*([^*]+)\*\*")
_AFTER_EQUALS = re.compile(r"[=≈][ *]*\Z")
_OPERATOR = re.compile(r" ?(?:[-+*/x^\u00d7÷\u2212]|\\times|\\cdot|\\div) ?[\\$(.]{0,3}\d")
_CALCULATION = re.compile(
    rf"""(?: [\d)}}%] (?:\ [^\W\d]{{1,20}}){{0,3}} (?-x:{_OPERATOR.pattern}) | \\[dt]?frac | \\sqrt | \d[a-z]\ ?[-+] )
        [^=\n]{{0,80}} = \ ? [-\\$(.<]{{0,4}} (?:\d|[dt]?frac|sqrt)""",
    re.VERBOSE,
)
_NUMBERED_STEP = re.compile(r"^[#* ]*+[^\W\d]{1,12} \d{1,2}\b[:.*]", re.MULTILINE)
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
_LABEL = re.compile(r"[#* ]*+[^\W\d]{1,20}(?: [^\W\d]{1,20})?(?: ?\d{1,2})?\** ?(?:[:\uff1a]\**|$)")


class Conclusion(NamedTuple):
    """A solution's final values and the words around them. Only the words tell a profit of $30 from a loss of $30."""

    values: tuple[Value, ...]
    wording: tuple[Hashable, ...]  # its values and its words, in order
    setting: tuple[Hashable, ...] = ()  # for a boxed result, its whole sentence in the form of `wording`

    @property
    def is_bare(self) -> bool:
        return self.values == self.wording


class _Box(NamedTuple):
    start: int
    end: int
    held: str


def conclusion_of(text: str, question: str = "") -> Conclusion | None:
    """Read a text's conclusion from its last box, marked result or sentence with a number. Give None if it has none."""
    if closed := _CLOSING_RESULT.search(text):  # Anything after it is a problem that the model made up.
        text = text[: closed.end()]
    question = question[-_ENDING:]
    text = _before_a_new_problem(_CALCULATOR_NOTE.sub("", text.rstrip()[-_ENDING:]), question)
    if boxes := _boxes(text):
        return _boxed(text, boxes, question)
    for marker in list(_MARKER.finditer(text))[:-3:-1]:
        if sentences := _sentences(text[marker.end() :]):
            return _stated(sentences[0], question)
    return _last_stated(_sentences(text), question)


def marks_its_result(text: str) -> bool:
    ending = text[-_ENDING:]
    marker = _MARKER.search(ending)
    return bool(_BOX.search(ending) or (marker and _BARE_NUMBER.fullmatch(ending, marker.end())))


def is_a_number(text: str) -> bool:
    return _BARE_NUMBER.fullmatch(text) is not None


def is_worked_solution(text: str) -> bool:
    """Whether steps of calculation lead to a result. A bare result is not one, nor prose that quotes a sum."""
    ending = text.strip()[-_ENDING:]
    calculations = len(list(islice(_CALCULATION.finditer(ending), 2)))
    lines = _lines_that_say_anything(ending)
    if calculations == 2 or (ending.count("=") >= 2 and _NUMBERED_STEP.search(ending)):
        return True
    if box := _BOX.search(ending):
        return bool(calculations) or len(lines) > 1 or len(ending[: box.start()].split()) > 12
    markers = list(_MARKER.finditer(ending))
    if markers and _QUANTITY.match(ending[markers[-1].end() :][:LONGEST_FORMULA].lstrip(" *\n")):
        return bool(calculations) or re.search(r"\d", ending[: markers[-1].start()]) is not None
    return bool(calculations) and (len(lines) > 1 or len(_sentences(ending)) in (2, 3))


def _before_a_new_problem(text: str, question: str) -> str:
    """Cut off a new problem that a model made up after answering. It takes several signs: a step may ask, too."""
    sentences, position = _sentences(text), 0
    last_used = {number: at for at, each in enumerate(sentences) for number in _DIGITS.findall(each)}
    seen, calculated, labels = set(_DIGITS.findall(question)), set[str](), set[tuple[str, ...]]()
    result, has_answered = "", False
    for at, sentence in enumerate(sentences):
        position, label = text.index(sentence, position), _LABEL.match(sentence)
        name = tuple(_words(label[0])) if label else ()
        posed = _posed([sentence[label.end() if label else 0 :], *sentences[at + 1 : at + _LONGEST_PROBLEM]])
        is_named, asks = (
            bool(name) and name not in labels,
            posed.endswith(("?", "\uff1f")),
        )  # A label that was seen before marks a step, not a new problem.
        is_new = not seen.issuperset(_DIGITS.findall(posed))
        is_the_end = at == len(sentences) - 1 and not posed[-1:].isalpha()  # and was not cut off
        is_a_problem = asks or (
            has_answered and not is_the_end and "=" not in posed and len(posed) > _SHORTEST_PROBLEM
        )
        is_dropped = has_answered and last_used.get(result, at) < at
        if result and is_a_problem and is_named + asks + is_new + is_dropped >= 3 and not _BOX.search(posed):
            return text[:position]
        labels.add(name)
        if numbers := _DIGITS.findall(sentence):
            result, is_a_sum = numbers[-1], "=" in sentence
            is_marked = _BOX.search(sentence) or (label and is_a_number(sentence[label.end() :]))
            has_answered = bool(is_marked) or (not is_a_sum and result in calculated)
            seen.update(numbers)
            calculated.update(numbers[-1:] * is_a_sum)
        position += len(sentence)
    return text


def _posed(sentences: list[str]) -> str:
    """Join the sentences up to the first question, if no sum comes before it. Otherwise give the first sentence."""
    sentences = [each for each in sentences if each.strip()] or [""]
    for at, sentence in enumerate(sentences):
        if sentence.endswith(("?", "\uff1f")):
            return " ".join(sentences[: at + 1])
        if "=" in sentence or _BOX.search(sentence) or (at and _LABEL.match(sentence)):
            break
    return sentences[0]


def _boxes(text: str) -> list[_Box]:
    """Find the last box, and any listed just before it. An empty box only echoes the prompt, and is ignored."""
    found: list[_Box] = []
    for box in [each for each in _BOX.finditer(text) if text[each.end() : each.end() + 1] != "}"][
        :-_MOST_BOXES:-1
    ]:
        end, held, depth = len(text), "", 1  # It holds nothing if it was cut off.
        if not box[0].endswith("{"):
            held = text[box.end() :].split(maxsplit=1)[0]
        for brace in () if held else _BRACE.finditer(text, box.end()):
            if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
                end, held = brace.end(), text[box.end() : brace.start()]
                break
        if found and not (
            0 <= found[0].start - end <= _BETWEEN_LISTED_BOXES
            or _TO_THE_NEXT_ITEM.fullmatch(text, end, found[0].start)
        ):
            break
        found.insert(0, _Box(box.start(), end, " ".join(_TEXT_IN_LATEX.sub(r"\1", held).split())))
    return found


def _boxed(text: str, boxes: list[_Box], question: str) -> Conclusion | None:
    if len({canonical_value(each.held) for each in boxes}) > 1:  # x = 2 and y = 5
        return _stated(f"({', '.join(each.held for each in boxes)})", question)
    start, end, held = boxes[-1]
    before = _SENTENCE_END.split(text[:start].rpartition("\n")[2])[-1]
    after = _SENTENCE_END.split(text[end:].partition("\n")[0])[0]
    relation, following = _ENDS_IN_A_RELATION.search(before[-LONGEST_FORMULA:]), _WORD.findall(after)[:1]
    scale = following.pop() if following and following[0] in SCALES else ""
    stated = _stated(f"{relation[0] if relation else ''}{held} {scale}".strip(), question)
    return stated and Conclusion(
        stated.values,
        (*stated.wording, *following),
        (*_words(before), *stated.wording, *_WORD.findall(after)),
    )


def _lines_that_say_anything(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if not _SAYS_NOTHING.match(line)]


def _sentences(text: str) -> list[str]:
    parts = (part for line in _lines_that_say_anything(text) for part in _SENTENCE_END.split(line))
    return [part for part in parts if not _SAYS_NOTHING.match(part)]


def _last_stated(sentences: list[str], question: str) -> Conclusion | None:
    """Read the last sentence with a value. Later words and a bold opening may be the verdict, so they are kept too."""
    if not sentences:
        return None
    having = [at for at, each in enumerate(sentences) if _HAS_A_VALUE.search(each)]
    having = [at for at in having if not _is_an_aside(sentences[at])] or having
    at = having[-1] if having and not _LETTER.search(sentences[-1]) else len(sentences) - 1
    stated = _stated(sentences[at], question)
    if not (stated and at in having):
        return stated
    earlier = takewhile(lambda each: "=" not in each or _ASSIGNMENT.fullmatch(each), reversed(sentences[:at]))
    before = list(earlier)[:_SENTENCES_BEFORE]
    if len(before) < at and _may_be_a_verdict(sentences[0]):
        before.append(sentences[0])
    return stated._replace(wording=(*_tokens(before[::-1]), *stated.wording, *_tokens(sentences[at + 1 :])))


def _is_an_aside(sentence: str) -> bool:
    return sentence.startswith("(") and sentence.rstrip(".").endswith(")") and _is_prose(sentence)


def _may_be_a_verdict(opening: str) -> bool:
    is_a_heading = opening.rstrip("*").endswith(":") or _NUMBERED_STEP.match(opening)
    return opening.startswith("**") and "=" not in opening and not is_a_heading


def _tokens(sentences: list[str]) -> list[str]:
    return [token for each in sentences for token in (*_words(each), *_SIGNED.findall(each))]


def _words(text: str) -> list[str]:
    return list(map(uncapitalised, _WORD.findall(text)))


def _stated(statement: str, question: str) -> Conclusion | None:
    """Read the conclusion of one statement, which may be a bare formula or a sentence."""
    if (whole := canonical_value(statement)) is None:
        return None
    if letter := _LETTER.search(statement):
        option = "".join(letter.groups("")).casefold()
        tokens = _tokens([statement])  # Its numbers are kept, since "(A)" may also stand for an area.
        return Conclusion((option,), tuple(option if each == option.upper() else each for each in tokens))
    is_prose = len(statement) <= LONGEST_FORMULA and _is_prose(statement)
    opening = _OPENING_WORDS.match(statement) if is_prose else None
    if opening and _HAS_A_VALUE.search(rest := statement[opening.end() :]) and not _is_prose(rest):
        formula = _stated(rest, question)  # Only words come before it.
        return formula and formula._replace(wording=(*_words(opening[0]), *formula.wording))
    if not (is_prose and (quantities := list(_QUANTITY.finditer(statement)))):
        return Conclusion((whole,), (whole, *(() if is_prose else units_in(statement))))
    results = _results(statement, quantities)
    wording: list[Hashable] = [*_words(statement[: quantities[0].start()])]
    for quantity, end in zip(quantities, [*(each.start() for each in quantities[1:]), None], strict=True):
        if quantity in results or not _is_an_operand(statement, quantity):
            wording += [canonical_value(quantity[0]), *units_in(quantity[0])]
        wording += _WORD.findall(statement[quantity.end() : end])  # A unit's case counts.
    bold = [part.span() for part in _BOLD.finditer(statement)]
    stressed = [each for each in results if any(start < each.start() < end for start, end in bold)]
    values = [value for each in stressed or results if (value := canonical_value(each[0])) is not None]
    given = {canonical_value(each[0]) for each in _QUANTITY.finditer(question)} if len(values) > 1 else set()
    return Conclusion(
        tuple(dict.fromkeys([each for each in values if each not in given] or values)), tuple(wording)
    )


def _results(statement: str, quantities: list[re.Match[str]]) -> list[re.Match[str]]:
    """Give the quantities that a statement has as results, leaving out those that it only calculates with."""
    last = max(
        (each.start() for each in quantities if _AFTER_EQUALS.search(statement, 0, each.start())), default=0
    )
    return [
        each
        for each in quantities
        if each.start() >= last
        or (
            _AFTER_EQUALS.search(statement, 0, each.start())
            and not _OPERATOR.match(statement, each.end())
            and each[0] not in statement[each.end() : last]
        )
    ]


def _is_an_operand(statement: str, quantity: re.Match[str]) -> bool:
    after = statement[quantity.end() :]
    return bool(_OPERATOR.match(after) or after.lstrip(" )").startswith("="))


def _is_prose(line: str) -> bool:
    outside_latex = re.sub(r"\\text\{[^{}]*\}|\\[a-zA-Z]+|\b(?:sqrt|pi|and|or)\b", " ", line)
    has_words = r"[^\W\d_]{3}|[\u3400-\u9fff]|\b[^\W\d_]{2} +[^\W\d_]|^[^\W\d_]{2},? +[$\d]"
    return re.search(has_words, outside_latex) is not None
