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
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]+", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(?:[./]\d+)*")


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


def uncapitalised(word: str) -> str:
    """Without a word's usual capitals. Case can be the whole answer in a symbol, such as "CO", "Aa" or "Mg"."""
    small = word.casefold()
    is_usual = word.istitle() or (word.isupper() and len(word) > 2)
    return small if is_usual and len(word) > 1 and small[0] != small[1] and has_a_vowel(word) else word


def has_a_vowel(word: str) -> bool:
    """Or is of a script whose vowels are not known here. One without is an abbreviation or a symbol."""
    return not _CONSONANTS.fullmatch(word)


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
