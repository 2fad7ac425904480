"""Which units of a text that is still being written are whole, whatever comes next."""

import re
from itertools import takewhile

from grm_rerank.read.units import Unit, units_of

# A unit is whole if it is the same before each of these: a line that goes on, and closes any quotation or aside; a
# citation, followed by a new sentence; and the rest of a table.
_ENDINGS = ('x"\u201d\u201c)\uff09」》` x', "[1] X", "|-|\n|-|\n|x|")
_UNFINISHED_WORD = re.compile(r"(?<![^\s\u3000-\u9fff\uff01-\uff60])[^\s\u3041-\u9fff]*+\Z")
_MARK_BEGUN = r"[ ,;]*+[\[(【<\uff08\uff3b][^\])】>\uff09\uff3d\n]{0,600}+"
_OPEN_MARK = re.compile(rf"(?:{_MARK_BEGUN}.){{0,20}}{_MARK_BEGUN}\Z")  # after any that are closed


def whole_units(text: str) -> list[Unit]:
    """The first of a gate's units of any text that begins so."""
    if unfinished := _UNFINISHED_WORD.search(text):
        text = text[: unfinished.start()]
    text = text.removesuffix("\r")  # The rest of a line's end is still to come.

    def is_whole(versions: tuple[Unit, ...]) -> bool:
        _, end = versions[0].whole
        return len(set(versions)) == 1 and end < len(text) and not _OPEN_MARK.match(text, end)

    endings = zip(*(units_of(text + ending, "sentences") for ending in _ENDINGS), strict=False)
    return [versions[0] for versions in takewhile(is_whole, endings)]
