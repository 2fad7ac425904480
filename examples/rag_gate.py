"""Answer from retrieved passages, and hold back what they do not bear out.

python examples/rag_gate.py [MODEL]
"""

import sys

from grm_rerank import Reranker

PASSAGES = [
    "Staff get 25 days of paid leave a year.",
    "Leave must be requested two weeks ahead, through your line manager.",
]
# What your own pipeline answered: one from the passages, one with a claim made up, and a refusal.
ANSWERS = [
    "Staff get 25 days of paid leave each year [1]. It must be requested two weeks ahead [2].",
    "Staff get 25 days of paid leave each year. Unused days are paid out in December. Hope that helps!",
    "The documents do not say.",
]

reranker = Reranker.from_pretrained(*sys.argv[1:2])
for answer in ANSWERS:
    verdict = reranker.check("How much leave do staff get?", answer, context=PASSAGES, threshold=0.5)
    print(f"{verdict.reason or 'passed'} (confidence {verdict.confidence:.2f}): {answer}")
    for sentence in verdict.sentences:
        if not sentence.supported:
            print(f"  not in the passages: {sentence.text}")
