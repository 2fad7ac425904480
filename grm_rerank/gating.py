"""What every gate shares, in the server and in the frameworks: its threshold, and what it hands on."""

from typing import TYPE_CHECKING, Any

from grm_rerank.errors import InputError
from grm_rerank.records import Kind, Pick
from grm_rerank.text.traces import final_answer

if TYPE_CHECKING:
    from grm_rerank.direction.direction import Direction


def require_threshold(direction: "Direction | None", kinds: tuple[Kind, ...] = ("single",)) -> None:
    """For a gate that was given none, and makes calls of these `kinds`. It would pass everything, in silence."""
    if direction is None or direction.threshold is None:
        raise InputError("a gate needs threshold=, or a direction that was calibrated with max_error=")
    if direction.kind not in kinds:
        raise InputError(
            f"this gate needs threshold=: the direction's own was certified for the kind '{direction.kind}', and "
            f"says nothing about the gate's calls. Give one, or calibrate with kind='{kinds[0]}'"
        )


def passed_text(pick: Pick) -> str | None:
    """The answer as it was judged. A reasoning trace is not scored, so a gate must not hand it on."""
    if pick.answer is None:
        return None
    judged = final_answer(pick.answer)
    return pick.answer if judged == pick.answer.strip() else judged


def summary(pick: Pick) -> dict[str, Any]:
    """The pick for a message's metadata, with no text that the gate held back."""
    return pick.model_dump(exclude={"ranking"}) | {"answer": passed_text(pick)}
