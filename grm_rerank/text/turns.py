"""Which of a user's turns have no request in them. When in doubt, they have one."""

import re

from grm_rerank.text.refusals import phrases
from grm_rerank.text.words import words

_LONGEST_IDLE_TEXT = 300  # characters; it also bounds the time that the patterns take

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
