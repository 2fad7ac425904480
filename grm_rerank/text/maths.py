"""Worked solutions: whether a text is one, and the value that it arrives at."""

import re
from itertools import islice

from grm_rerank.text.values import DELIMITED_FORMULA, LONGEST_FORMULA, SCALE, Value, canonical_value

_ENDING = 20_000  # characters searched for a result, which bounds the time

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +(?=\S))")
_BRACE = re.compile(r"\\[{}]|[{}]")
_MARKER = re.compile(
    r"""^\#\#\#\#(?=\ *[-\u2212$\\.]*\d[^\sa-z]*\ *$ | [^\n]*\s*\Z)  # not a Markdown heading
    | ^A:(?![^\n]*\n\s*B:)  # not a list of options
    | (?i: \b(?:answer|antwort|correct\ (?:option|choice)) \**+ (?:\ (?:is|ist|lautet|would\ be)\b\**+:? | :)
         | ^[\#*\ ]*+final\ answer\**$ )
    | 答案(?:是|为|[:\uff1a])[:\uff1a]?""",
    re.VERBOSE | re.MULTILINE,
)
_SAYS_NOTHING = re.compile(
    r"(?>(?:[\W_]|(?<=\\)(?:begin|end)\{[a-z*]+\})*)$"
    r"|(?:I hope|Hope th|Let me know|Feel free|If you have any)"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)\s++(?=[A-Z])|。")
_LETTER = re.compile(
    r"""^[*\s]*+(?:\( ([A-J]) \) | ([A-H]) (?: \) | [*.]*$ | \*\* | [:,]\ | \.\ (?![a-z]|[A-Z]\.) | \ because ))
    | \b(?:[Oo]ption|[Cc]hoice)\ [*(]*([A-J])\b
    | \b([A-H])[)*]*\ is\ (?:the\ )?(?:correct|right)\b""",
    re.VERBOSE,
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_QUANTITY = re.compile(
    rf"""{DELIMITED_FORMULA}
    | (?<![A-Za-z\d.)}}]) [-\u2212]? (?:\\?\$)? [-\u2212]?
      (?: \d+\ \d+/\d+ | (?:\d+(?:[,./:^]\d+)*|\.\d+|(?=[\\√])) (?:\\(?:[dt]?frac|sqrt|pi)(?:\{{[^ ]*\}})?|√\d+|π)* )
      (?<=[\d}}iπ]) (?:\ ?(?:{SCALE}))?""",
    re.VERBOSE,
)
_BOLD = re.compile(r"\*\*([^*]+)\*\*")
_RESULT = re.compile(r"[=≈] *(?:\\?\$)?([-\u2212]?[\d.][\d,./]{0,40})")
_CONTRAST = re.compile(r"(?:,| and| but) not [-$\d][^,]*|\bnot [-$\d.,]+ but")
_NOT_ONE_VALUE = re.compile(r"(?:\bnot|n't|\bnicht|不是) ?[-$*\\]*\d|\d\$? or \$?-?\d")
_CALCULATION = re.compile(
    r"""(?: [\d)}%] (?:\ [^\W\d]{1,20}){0,3} \ ? (?:[-+*/x^\u00d7÷\u2212]|\\times|\\cdot|\\div) \ ? [\\$(.]{0,3}\d
          | \\[dt]?frac | \\sqrt | \d[a-z]\ ?[-+] )
        [^=\n]{0,80} = \ ? [-\\$(.<]{0,4} (?:\d|[dt]?frac|sqrt)""",
    re.VERBOSE,
)
_STEP = re.compile(r"^[#* ]*+Step \d", re.MULTILINE)


def final_value(text: str) -> Value | None:
    """The text's final answer, in the form that `canonical_value` gives it. None if it says nothing."""
    if (boxed := _boxed(text)) is not None:
        return canonical_value(boxed)
    ending = _CALCULATOR_NOTE.sub("", text.rstrip()[-_ENDING:])
    for marker in list(_MARKER.finditer(ending))[:-3:-1]:
        if lines := _lines_that_say_anything(ending[marker.end() :]):
            return _value_in(_SENTENCE_END.split(lines[0])[0] or lines[0], ending, after_marker=True)
    lines = _lines_that_say_anything(ending)
    return _value_in(lines[-1], ending, after_marker=False) if lines else None


def is_worked_solution(text: str) -> bool:
    """Whether steps of calculation lead to a result. A bare result is not one, nor prose that quotes a sum."""
    ending = text.strip()[-_ENDING:]
    calculations = len(list(islice(_CALCULATION.finditer(ending), 2)))
    lines = _lines_that_say_anything(ending)
    if calculations == 2 or (ending.count("=") >= 2 and _STEP.search(ending)):
        return True
    if box := _BOX.search(ending):
        return bool(calculations) or len(lines) > 1 or len(ending[: box.start()].split()) > 12
    markers = list(_MARKER.finditer(ending))
    if markers and _QUANTITY.match(ending[markers[-1].end() :][:LONGEST_FORMULA].lstrip(" *\n")):
        return bool(calculations) or re.search(r"\d", ending[: markers[-1].start()]) is not None
    return bool(calculations) and (len(lines) > 1 or len(_SENTENCE_END.findall(ending)) in (1, 2))


def is_calculation(text: str) -> bool:
    """Whether a text is a formula, a single sum or a boxed result, to be compared by its value."""
    if len(text) > LONGEST_FORMULA // 2:
        return False
    is_formula = re.search(r"[=\\^√]|[\w)] ?[+*] ?[\w(]| - ", text) is not None and not _is_prose(text)
    return is_formula or bool(_BOX.search(text) or _CALCULATION.search(text))


def stated_answer(text: str, worked: bool) -> str:
    """The part of a text that holds its answer.

    That is its last box, or what follows "the answer is" or the like, or a worked solution's last line.
    """
    if boxed := _boxed(text):
        return re.sub(r"\\text[a-z]*\{([^{}]*)\}", r"\1", boxed)
    ending = text.rstrip()[-_ENDING:]
    markers = list(_MARKER.finditer(ending))
    if markers and (rest := ending[markers[-1].end() :].strip()):
        return rest
    return (_lines_that_say_anything(ending) or [text])[-1] if worked else text


def option_letter(text: str) -> str | None:
    """The capital in "B", "(B) Paris", "option B" or "B is correct"."""
    letter = _LETTER.search(text)
    return "".join(letter.groups("")) if letter else None


def _boxed(text: str) -> str | None:
    """What the last box holds, or "" if it was cut off. An empty box only echoes the prompt."""
    boxes = [box for box in _BOX.finditer(text) if text[box.end() : box.end() + 1] != "}"]
    if not boxes:
        return None
    rest = text[boxes[-1].end() :]
    if not boxes[-1][0].endswith("{"):
        return rest.split(maxsplit=1)[0]
    depth = 1
    for brace in islice(_BRACE.finditer(rest), _ENDING):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return rest[: brace.start()]
    return ""


def _lines_that_say_anything(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if not _SAYS_NOTHING.match(line)]


def _value_in(line: str, solution: str, after_marker: bool) -> Value | None:
    """The value that a line gives, be it a bare formula or a sentence."""
    if letter := option_letter(line):
        return letter.casefold()
    if len(line) > LONGEST_FORMULA:
        line = [part for part in _SENTENCE_END.split(line) if part][-1]
    line = _CONTRAST.sub("", line)
    if len(line) > LONGEST_FORMULA or not _is_prose(line) or _NOT_ONE_VALUE.search(line):
        return canonical_value(line)
    bold = [part for part in _BOLD.findall(line) if re.search(r"\d", part)]
    statement = bold[-1] if bold else line
    quantities = list(_QUANTITY.finditer(statement))
    if not quantities:
        return canonical_value(line)
    values = [canonical_value(quantity[0]) for quantity in quantities]
    if after_marker and "=" not in statement.partition(",")[0].partition(" because")[0]:
        return values[0]
    # "She has 18 left after 3 days" means the number that was worked out last, not the one written last.
    for result in map(canonical_value, _RESULT.findall(solution)[:-4:-1]):
        if result in values and not (_RESULT.search(statement) and "=" in quantities[-1][0]):
            return result
    return values[-1]


def _is_prose(line: str) -> bool:
    outside_latex = re.sub(r"\\text\{[^{}]*\}|\\[a-zA-Z]+|\b(?:sqrt|pi|and|or)\b", " ", line)
    return re.search(r"[^\W\d_]{3}|\b(?:is|so)\b|[\u3400-\u9fff]", outside_latex, re.IGNORECASE) is not None
