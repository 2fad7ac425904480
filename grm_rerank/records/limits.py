"""Limits on input. Each lies above real use, and is checked before any forward pass."""

MAX_CANDIDATES = 1_000
MAX_LISTED = 26  # options in a lettered list; more are read alone
MAX_TEXT_CHARACTERS = 1_000_000
MAX_QUERY_CHARACTERS = 4_000_000
MAX_PASSAGES_TOLD_APART = 256  # by their states; more are told apart by their words
MAX_RETRIES = 10
# For one query to a gate. Each candidate is read once for each part of a context that is longer than the window.
MAX_SENTENCES = 10_000
MAX_READINGS = 1_000
MAX_CONTEXT_TOKENS = 300_000
MAX_STREAMED_LINES = 2 * MAX_SENTENCES
# The fit solves a system of units by units: 0.8 GB at this size. A gate also holds some 200 KB for each sentence.
MAX_CALIBRATION_CANDIDATES = 10_000
# Hundreds of questions may share a hundred labels. Each option holds some 100 KB.
MAX_CALIBRATION_OPTIONS = 40_000
# The most tokens in a text, on any back end. A prefix tree's mask is quadratic, and takes a gigabyte at this length.
MAX_WINDOW = 16_384
