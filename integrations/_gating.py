"""What the gates of all the frameworks share."""

from grm_rerank import Direction, InputError

FALLBACK = "I don't know."


def require_threshold(threshold: float | None, direction: Direction | None) -> None:
    """A gate without a threshold would pass everything, in silence."""
    if threshold is None and (direction is None or direction.threshold is None):
        raise InputError("a gate needs threshold=, or a direction that was calibrated with max_error=")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}")
