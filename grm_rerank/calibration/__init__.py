"""Examples -> direction."""

from grm_rerank.calibration.api import calibrate

__all__ = ["calibrate"]
