"""What a question asks for, as far as its wording tells."""

import re
from dataclasses import dataclass
from itertools import pairwise, takewhile

from grm_rerank.text.tokens import Token, is_chinese, tokens
from grm_rerank.text.words import NEGATIONS, STOP_WORDS, words

_LONGEST = 5_000  # characters; in a long prompt, the question is at the end

_VERB_FIRST = re.compile(
    r"""(?: ^ | [.:,\n]\ ? )
    (?: (?:is|are|was|were|do|does|did|has|have|had|can|could|will|would|should) (?:n['\u2019]t)?
      | ist | sind | war | waren | hat | haben | kann | gibt | wird | wurde | liegt )
    \ (?!you\b) [^.,:\n]* (?: \? | $ )""",
    re.VERBOSE | re.IGNORECASE,
)
_ASKS_YES_OR_NO = re.compile(r"吗|是否|(.)[不没]\1|true or false|yes or no|ja oder nein", re.IGNORECASE)
_OPEN = re.compile(
    r"\b(?:who|whom|whose|what|which|where|when|why|how|name|wer|wie|wo|wann|warum|welche\w?)\b|[谁哪几]|什么|多少",
    re.IGNORECASE,
)
# "Was" asks "what" in German, and for a yes or a no in English.
_GERMAN_WHAT = re.compile(
    r"was\b.*\b(?:ist|sind|der|das|ein|eine|wird|wurde|ich|macht|bedeutet)\b|was (?:war|hat)\b", re.I
)
_WANTS_A_NUMBER = re.compile(
    r"""^\W*(?:when|wann)\b | \bhow\ (?:many|much|old|long|far|tall|high|big|fast|deep)\b
    | \bwie\ (?:viel|alt|hoch|lang)
    | \b(?:what|which|welchem)\ (?:year|date|age|number|percentage|century|jahr)\b | 多少 | 几 | 哪一?年 | 何时""",
    re.VERBOSE | re.IGNORECASE,
)
_WANTS_A_NAME = re.compile(r"\b(?:who|whom|whose|where|wer|wo)\b", re.IGNORECASE)
_LETTERED_OPTION = re.compile(r"(?<!\S)\(?([A-J])[).:] +(.+?)(?= +\(?[A-J][).:] |$)", re.MULTILINE)
_ENDS_IN_ALTERNATIVES = re.compile(r" (?:or|oder)(?: \S+){1,4}$")
_COMPARES = re.compile(
    r"\b(?:(?:is|was|are) (?:the )?\w{3,20}(?:er|est)|(?:came|come|born)(?: out)? first|has more)\b|还是"
)
_BEFORE_A_NOUN = frozenset(words("a an the in der die das ein eine"))


@dataclass(frozen=True)
class Question:
    roots: frozenset[str]  # of its tokens; Chinese ones in pairs, since a character alone is not a word
    words: frozenset[str] = frozenset()
    negated: bool = False
    is_open: bool = False
    yes_or_no: bool = False
    wants_number: bool = False
    wants_name: bool = False
    options: tuple[frozenset[str], ...] = ()  # the keys that tell each alternative from the others
    lettered: bool = False  # the options are A, B and so on

    def restates(self, sentence: list[Token]) -> list[bool]:
        """For each token of an answer, whether it only repeats the question."""
        roots = ["", *map(_root, sentence), ""]
        return [
            not self.roots.isdisjoint(
                (f"{before} {root}", f"{root} {after}") if is_chinese(token) else (root,)
            )
            for token, before, root, after in zip(sentence, roots, roots[1:], roots[2:], strict=False)
        ]


def read_question(text: str) -> Question:
    text = text.strip()[-_LONGEST:]
    asked = tokens(text.replace("还是", " or ").replace("?", ";"))
    is_german_what = bool(_GERMAN_WHAT.match(text))
    is_open = is_german_what or bool(_OPEN.search(text))
    closed = not is_german_what and bool(_VERB_FIRST.search(text) if not is_open else _VERB_FIRST.match(text))
    yes_or_no = bool(_ASKS_YES_OR_NO.search(text)) and not re.search(r"[谁哪几]|什么|多少", text)
    options = lettered = _lettered_options(text)
    if not lettered and not yes_or_no and (closed or "还是" in text or _ENDS_IN_ALTERNATIVES.search(text)):
        options = _alternatives(asked, set_apart=not closed and not _COMPARES.search(text))
    distinct = tuple(
        frozenset(option.difference(*options[:place], *options[place + 1 :]) or option)
        for place, option in enumerate(options)
    )
    roots = [_root(token) for token in asked if not any(token.key in option for option in distinct)]
    return Question(
        roots=frozenset(roots + [" ".join(pair) for pair in pairwise(roots)]),
        words=frozenset(token.word for token in asked),
        negated=not yes_or_no and not closed and not NEGATIONS.isdisjoint(words(text)),
        is_open=is_open and not closed and not yes_or_no,
        yes_or_no=(yes_or_no or closed) and not options,
        wants_number=bool(_WANTS_A_NUMBER.search(text)),
        wants_name=bool(_WANTS_A_NAME.search(text)),
        options=distinct,
        lettered=bool(lettered),
    )


def _root(token: Token) -> str:
    """Short enough for "the inventor" to repeat "Who invented it?"."""
    return token.key if token.shape == "number" else token.key[:6]


def _lettered_options(text: str) -> list[set[str]]:
    found = _LETTERED_OPTION.findall(text)
    if len(found) < 2 or not "ABCDEFGHIJ".startswith("".join(letter for letter, _ in found)):
        return []
    return [{token.key for token in tokens(option) if _is_content(token)} for _, option in found]


def _alternatives(asked: list[Token], set_apart: bool) -> list[set[str]]:
    """The phrases on the two sides of the last "or", and those listed before them.

    With `set_apart` they must follow a pause: "What is made of wool or cotton?" offers no choice.
    """
    asked = [token for token in asked if token.word not in _BEFORE_A_NOUN or token.shape == "name"]
    places = [place for place, token in enumerate(asked) if token.word in ("or", "oder")]
    if not places or asked[places[-1] + 1 :][:1] in ([], [Token("not", "not", "word")]):
        return []
    last, before = _phrase(asked[places[-1] + 1 :]), asked[: places[-1]][::-1]
    before = before[1:] if before and before[0].shape == "pause" else before
    first = _phrase(before)
    if not first or not last:
        return []
    if (
        first[0].shape != "name"
    ):  # Nothing marks where "compiled" begins in "Is it code compiled or interpreted?"
        first = first[: len(last)]
    phrases, rest = [last, first], before[len(first) :]
    while rest and rest[0].word == "," and (listed := _phrase(rest[1:])):
        beyond = rest[1 + len(listed) :]
        if (
            listed[0].shape != first[0].shape
            or not beyond
            or (listed[0].shape == "word" and beyond[0].shape != "pause")
        ):
            break
        phrases.append(listed)
        rest = beyond
    if set_apart and rest and rest[0].shape != "pause":
        return []
    return [{token.key for token in phrase} for phrase in reversed(phrases)]


def _phrase(following: list[Token]) -> list[Token]:
    return list(takewhile(lambda token: _is_content(token) and token.shape == following[0].shape, following))


def _is_content(token: Token) -> bool:
    return token.shape != "pause" and (token.word not in STOP_WORDS or token == ("a", "a", "name"))
