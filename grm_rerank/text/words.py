"""A text as a list of words, in a form that makes two spellings of the same word or number equal."""

import re
import unicodedata

_UNSPACED = r"\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\U00020000-\U0003134f"  # Chinese and Japanese
_VOWEL_SIGNS = r"\u0900-\u0963\u0971-\u0dff\u0e31-\u0e4e"  # of Indic scripts and Thai, which \w leaves out
_LETTER_OR_DIGIT = rf"[^\W_{_UNSPACED}]"

# Normalising would glue these to a number, and make 102 of 10², 11/2 of 1½ and one number of a Chinese list.
_NUMBER_BOUNDARY = re.compile(r"(?<=\d)(?=[²³¹⁰⁴-⁹¼-¾⅐-⅞\uff0c])|(?=™)")
_APOSTROPHES = re.compile(r"['\u00b4\u02bc\u2018\u2019]")
_ACCENTS_AND_INVISIBLES = re.compile(r"[\u0300-\u036f\u064b-\u0652\u00ad\u200b-\u200d\u2060\ufeff]")
# Normalising a run of combining marks takes quadratic time, so it is done in pieces, which end at a space if they can.
_PIECE = re.compile(r".{1,200}(?:\s|\Z)|.{1,200}", re.DOTALL)
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\u2010\u2044", "---/")

_WORD = re.compile(
    rf"""
      [{_UNSPACED}]
    | \d*0s \b                                                      # the 1990s are not 1990
    | (?: (?<!{_LETTER_OR_DIGIT}) (?<![-%°)\]]) (?P<minus>-) [$€£¥]? )?  # not the dash of 1990-1995 or 5%-9%
      (?P<number> (?: (?<![\w.)\]]) \. )? \d+ (?> (?: [.,/] \d+ )* ) )
      (?: (?:st|nd|rd|th) \b )?
    | (?: ab | [a-z] ) - (?![\w+\#-])                               # the blood group O- is not O+
    | (?> (?: {_LETTER_OR_DIGIT} | [{_VOWEL_SIGNS}] )+ ) (?: [+\#]{{1,2}} (?![\w+\#]) )?  # C++ is not C#
    """,
    re.VERBOSE,
)
_COMMAS_GROUP_DIGITS = re.compile(r"[1-9]\d{0,2} (?:,\d\d)* (?:,\d{3})+ (?:\.\d+)?", re.VERBOSE)
_COMMA_IS_THE_POINT = re.compile(
    r"[1-9]\d{0,2} (?: (?:\.\d{3})+ ,\d+ | (?:\.\d{3}){2,} ) | \d+,\d\d? | 0,\d+", re.VERBOSE
)
_NUMBER = re.compile(r"-?\d+(?:[./]\d+)*")
_ENDING = re.compile(r"(?<=....)(?:ing|ed|es|en|e)$|(?<=..[^s])s$")
_STEM_LETTERS = 6  # five would make Austria of Australia


def words(text: str) -> list[str]:
    """Casefolded, without accents or apostrophes. Each Chinese or Japanese character is a word.

    A number stays whole, with its sign: "1,200", "1200" and "1200.0" all give "1200".
    """
    plain = _plain(text)
    found = []
    for match in _WORD.finditer(plain):
        if match["number"] is None:
            found.append(match[0])
            continue
        bracketed = plain.endswith(("(", "["), 0, match.start()) and plain.startswith((")", "]"), match.end())
        first, *others = _numbers(match["number"], bracketed)
        found += [f"-{first}" if match["minus"] and first != "0" else first, *others]
    return found


def is_number(word: str) -> bool:
    """Whether one of `words` is a number. Fractions ("3/4") and dotted versions or dates ("1.2.3") count."""
    return _NUMBER.fullmatch(word) is not None


def stem(word: str) -> str:
    """The first few letters of one of `words`, less a common ending: "founded" and "founding" give "found".

    It needs no dictionary, so it serves any language that inflects at the end of a word.
    """
    return _ENDING.sub("", word)[:_STEM_LETTERS] if word.isalpha() else word


def _plain(text: str) -> str:
    text = _APOSTROPHES.sub("", _NUMBER_BOUNDARY.sub(" ", text))
    return "".join(map(_normalised, _PIECE.findall(text))).translate(_PLAIN_SIGNS)


def _normalised(piece: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", piece).casefold())
    # Composing again restores Korean syllables and voiced kana.
    return unicodedata.normalize("NFC", _ACCENTS_AND_INVISIBLES.sub("", decomposed))


def _numbers(digits: str, bracketed: bool) -> list[str]:
    """A comma may group thousands (1,200), be the decimal point (3,5) or part a list (1,2,3 and [1,2])."""
    if not digits.isascii():
        digits = "".join(str(unicodedata.decimal(character, character)) for character in digits)
    if _COMMAS_GROUP_DIGITS.fullmatch(digits):
        digits = digits.replace(",", "")
    elif not bracketed and _COMMA_IS_THE_POINT.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    return [_without_idle_zeros(number) for number in digits.split(",")]


def _without_idle_zeros(number: str) -> str:
    if "/" in number or number.count(".") > 1:
        return f"0{number}" if number.startswith(".") else number
    whole, _, decimals = number.partition(".")
    return f"{whole.lstrip('0') or '0'}.{decimals.rstrip('0')}".removesuffix(".")


# No negation is a stop word. Nor is one that is a thing or a name in English: "war", "hat", "may", "us".
STOP_WORDS = frozenset(
    words("""
    a an the this that these those there here it its it's i i'm i've me my we our you your you're he him his
    she her they them their they're who whom whose which what when where why how that's there's
    am is are was were be been being do does did has have had having will would shall should can could might
    of in on at to for from by with as into onto about and or but if so than then also such very just

    der die das den dem des ein eine einen einem einer eines dies diese dieser dieses diesem diesen
    ich du er sie es wir ihr ihm ihn ihnen sich sein seine seinen seiner ihre ihren ihrer
    wer wen wem wo wann wie warum welche welcher welches welchem welchen
    ist sind waren wird werden wurde wurden worden haben hatte hatten kann können
    im ins auf aus bei beim mit von vom zu zum zur für als und oder aber auch dass wenn denn

    的 地 得 了 着 过 是 在 有 和 与 及 或 也 都 就 而 于 以 为 被 把 对 从 之 其 这 那 个 些
    我 你 您 他 她 它 们 吗 呢 吧 啊 什 么 谁 哪
    """)
)

NEGATIONS = frozenset(
    words("""
    no not never none nothing nobody nowhere neither nor without cannot
    can't couldn't don't doesn't didn't isn't aren't wasn't weren't hasn't haven't hadn't
    won't wouldn't shouldn't mustn't needn't shan't ain't

    nein nicht nichts nie niemals niemand nirgends nirgendwo weder ohne kein keine keinen keinem keiner keines

    不 没 沒 无 無 非 未 否 勿
    """)
)
