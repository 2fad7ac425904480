"""What a chat model says before it answers. Two answers that open alike do not agree for that."""

import re

_CLAUSE_END = re.compile(
    r"[!.,:;\u2026\u2014\uff01\uff0c\uff1a\u3002]+(?:\s+|(?<![\x00-\x7f]))|\s[-\u2013]\s"
)
_LONGEST = 80  # characters

_SET_PHRASE = re.compile(
    r"""(?: (?:that|this|what)(?:'s|\ is)?\ )? (?:an?\ )? (?:very\ |really\ )? (?:great|good|excellent|interesting
            |nice|fun|tricky|tough|hard|easy|simple|classic|fascinating|wonderful)\ (?:trivia\ )?(?:question|one)
    | hmm+ | ah | oh | alright | all\ right | (?:hello|hi)\ there | no\ problem | good\ news | fun\ fact
    | interestingly | honestly | to\ be\ honest | in\ short | simply\ put | short\ answer
    | (?:happy|glad)\ to\ help | thank(?:s|\ you)\ for\ (?:asking|(?:the|your)\ question)
    | let's\ (?:see|think)(?:\ about\ (?:it|this|that)|\ step\ by\ step)?
    | (?:after|upon|on)\ (?:\w+\ ){0,3}(?:thought|consideration|reflection|research|checking)
    | (?:das\ ist\ )?(?:eine\ )?(?:sehr\ )?(?:gute|interessante|spannende)\ frage | gerne? | mal\ sehen
    | meines\ wissens | soweit\ ich\ wei(?:ß|ss)
    | (?:这是)?(?:一?个)?(?:很|非常)?(?:好|有趣)的?问题 | 好的 | 据我所知 | 让我想一?想""",
    re.VERBOSE | re.IGNORECASE,
)
# "If I recall correctly", "To the best of my knowledge", "I'd be happy to help".
_SPEAKER = re.compile(r"\b(?:I|[Mm]y|me)\b")
_OF_KNOWING_OR_HELPING = re.compile(
    r"\b(?:know|knowledge|recall|remember|memory|mistaken|aware|tell|understanding|opinion|think|see|check|help)"
    r"(?: (?:correctly|rightly|serves(?: me)?|about (?:it|this|that)|(?:you )?with (?:this|that)|you))?$"
)


def without_openers(text: str) -> str:
    """Something is always left."""
    start = 0
    while (end := _CLAUSE_END.search(text, start, start + _LONGEST)) and end.end() < len(text):
        clause = text[start : end.start()].strip().replace("\u2019", "'")
        # With a comma or a full stop, "Hello" may be the name of a song.
        if not (_is_opener(clause) or f"{clause}{end[0][0]}" in ("Hello!", "Hi!")):
            break
        start = end.end()
    return text[start:]


def _is_opener(clause: str) -> bool:
    if _SET_PHRASE.fullmatch(clause):
        return True
    names_something = re.search(r"\d|(?<= )(?!I\b)[A-Z]", clause)
    return bool(_SPEAKER.search(clause) and _OF_KNOWING_OR_HELPING.search(clause) and not names_something)
