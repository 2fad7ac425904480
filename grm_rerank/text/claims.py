"""Which sentences and turns have nothing in them to check. When in doubt, they have something."""

import re

from grm_rerank.text.citations import without_citations
from grm_rerank.text.refusals import declines, is_courtesy, other_clauses, phrases
from grm_rerank.text.words import NEGATIONS, words

_LONGEST_IDLE_TEXT = 300  # characters; it also bounds the time that the patterns take
_LONGEST_HEADING = 5  # words
_LONGEST_LABEL = 3  # words before a colon, as in "Cooking time:"

# A bare "3." or "B." is not here, since it may be the answer.
_MARKUP = re.compile(r"[-\s|:=*_#>•.,;…`~]*|\d{1,2}\)|(?:\w+: ?)?(?:\[\d{1,3}\][,. ]*)+")
_MARKER = re.compile(
    r"^[-\s#*_•>]*(?:\d{1,2}[.)] |(?:step|schritt|passage|part) \d{1,2}\b[.:]?)?", re.IGNORECASE
)
_NAME = re.compile(r"(?<=[\w,] )(?!I\b|Passages?\b)[A-Z]")
_FIGURE = re.compile(r"[\d$€£%]")
_ASSERTING_WORDS = NEGATIONS | frozenset(
    words("""
    yes is are was were has have had will must can does did won lost always only all free
    two three four five six seven eight nine ten twelve twenty hundred thousand million billion half twice
    ja ist sind war waren hat haben wird wurde muss kann zwei drei vier fünf zehn hundert tausend kostenlos
    是 了 有 两 二 三 四 五 六 七 八 九 十 百 千 万
    """)
)

_THINGS = (
    r"(?:(?:the|a|an|some|several|few|these|following|main|key|general|basic|simple|brief|short|common|possible) )*"
    r"(?:steps|ways|tips|answer|summary|details|points|options|instructions|examples|reasons|benefits|differences?"
    r"|list|overview|information|methods|ingredients|results|facts)"
)
_TOPIC = r"(?: (?:to|for|of|on|about|between|you can) (?P<topic>.+?))?"
_LEAD_INS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:here|below) (?:is|are) (?:{_THINGS}|how(?: it works)?|what i found|what you need to know){_TOPIC}",
        rf"{_THINGS}{_TOPIC} (?:is|are|includes?)(?: as follows| the following)?",
        rf"(?:to (?P<topic>.+?) )?(?:you can |please )?follow {_THINGS}(?: below)?",
        r"(?:hier (?:ist|sind) )(?:die|eine?|einige) (?:schritte|antwort|zusammenfassung|übersicht|tipps|details)",
        r"(?:以下是|下面是)?(?:具体|主要)?(?:步骤|答案|总结|要点)(?:如下)?",
    )
]
_SECTION_NAMES = frozenset(
    words(
        "answer summary overview introduction conclusion steps instructions ingredients notes sources references"
    )
)


def claims_something(sentence: str) -> bool:
    """False for a pleasantry, a lead-in, a heading, markup, an offer, a question back or a refusal.

    A sentence that claims nothing is not checked, so only a known form gives False.
    """
    if _MARKUP.fullmatch(sentence.strip()):
        return False
    if declines(sentence) or is_courtesy(sentence):
        return False
    if len(sentence) > _LONGEST_IDLE_TEXT:
        return True
    return not (_only_cites(sentence) or _is_heading(sentence) or _is_lead_in(sentence))


def _only_cites(sentence: str) -> bool:
    # Marks that stand alone are taken for an answer, so give them something to follow.
    is_list = re.fullmatch(r"\[[\d, -]+\]\.?", sentence.strip())
    return not is_list and without_citations(f"Text. {sentence.strip()}").rstrip(". ") == "Text"


def _is_heading(sentence: str) -> bool:
    """Bold type alone makes no heading, since "**Marta Oken**" is an answer."""
    title = _MARKER.sub("", sentence).strip("*_ \n")
    title_words = words(title)
    if not title:
        return not re.match(r"\W*\d", sentence) and sentence.rstrip("*_ \n").endswith(":")  # "Step 1:"
    if _asserts(title):
        return False
    if re.match(r"\s*#{1,6} ", sentence):
        return len(title_words) <= _LONGEST_HEADING and ": " not in title  # "Founder: Peter Hale"
    if title.endswith((":", "\uff1a")):
        is_about_someone = _NAME.search(title) and not title.istitle()  # "Peter Hale wrote:"
        return len(title_words) <= _LONGEST_LABEL and not is_about_someone
    return sentence.lstrip().startswith("**") and title.casefold() in _SECTION_NAMES


def _is_lead_in(sentence: str) -> bool:
    clauses = other_clauses(sentence)
    for pattern in _LEAD_INS:
        if lead_in := pattern.fullmatch(" ".join(clauses)):
            topic = lead_in.groupdict().get("topic")
            if not topic:
                return True
            # The topic is free text: it must end with its clause, and neither name nor assert anything.
            within_a_clause = any(topic in clause for clause in clauses)
            introduces = sentence.rstrip("*_ \n").endswith(":")
            return introduces and within_a_clause and not _asserts(topic) and not _NAME.search(sentence)
    return False


def _asserts(text: str) -> bool:
    """Whether a title or a topic has a figure or, by the look of it, a verb."""
    return bool(_FIGURE.search(text)) or any(
        word in _ASSERTING_WORDS or (len(word) > 4 and word.endswith("ed")) for word in words(text)
    )


# These two are matched against `words`, joined by spaces. "Yes" and a bare "OK" may accept an offer.
_SOCIAL = phrases(r"""
    hello|hi|hey|greetings|howdy|good (?:morning|afternoon|evening|day|night)|how are you(?: doing)?(?: today)?
    (?:many )?(?:thanks|thank you|thx|cheers)(?: (?:so|very) much| a lot)?
        (?: for (?:your|the|all the) (?:help|time|answer|info|information)| for helping| for everything)?
    (?:i |much )?appreciated?(?: it| your help)?|nice to meet you
    (?:thats|that is|that will be|thatll be) (?:all|it)(?: i needed)?(?: for (?:now|today))?
    goodbye|good bye|bye|see you(?: later| soon)?|take care|have a (?:good|great|nice) (?:day|one|evening|weekend)
    hallo|servus|moin|guten (?:morgen|tag|abend)|gute nacht|wie gehts|wie geht es (?:dir|ihnen)
    (?:danke(?: schon| sehr|schon)?|(?:vielen|besten|herzlichen) dank)(?: fur (?:die|deine|ihre) hilfe)?
    das (?:wars|(?:war|ist|ware) alles)|tschuss|auf wiedersehen|bis (?:bald|spater|dann)|schonen tag(?: noch)?
    [你您] 好(?: 吗)?|嗨|(?:早 上|下 午|晚 上) 好|晚 安|再 见|拜 拜|就 这 些|没 有? ?(?:其 他 )?问 题 了
    (?:非 常 )?(?:谢 谢|多 谢|感 谢)(?: [你您])?(?: 的 帮 助)?
""")
_PADDING = phrases(r"""
    ok|okay|great|perfect|awesome|cool|got it|no|and(?= )|oh|there|again|everyone|that helps|that helped
    (?:that was |thats )?(?:very |really )?helpful|super|prima|alles klar|nein|und(?= )|好 的|明 白 了|了|啦|啊
""")
_IDLE_PHRASE = re.compile(rf"(?:(?P<social>{_SOCIAL.pattern})|{_PADDING.pattern})(?: |$)")


def asks_nothing(user_turn: str) -> bool:
    """Whether a turn is a greeting, thanks or a goodbye, with no request in it."""
    if len(user_turn) > _LONGEST_IDLE_TEXT:
        return False
    turn = " ".join(words(user_turn))
    position, social = 0, False
    while phrase := _IDLE_PHRASE.match(turn, position):
        position, social = phrase.end(), social or bool(phrase["social"])
    return social and position == len(turn)
