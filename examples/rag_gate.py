"""Answer from retrieved passages, and hold back what they do not bear out.

python examples/rag_gate.py [MODEL]
"""

import sys

from grm_rerank import Reranker

PASSAGES = ["The Eiffel Tower was finished in 1889. It stands in Paris, beside the Seine."]
# What your own pipeline answered: one from the passage, one made up, one that the passage cannot settle.
ANSWERS = [
    ("When was the Eiffel Tower finished?", "1889"),
    ("When was the Eiffel Tower finished?", "1925"),
    ("When was the Eiffel Tower first repainted?", "1889"),
]

gate = Reranker.from_pretrained(*sys.argv[1:2], task="grounded")
for question, answer in ANSWERS:
    verdict = gate.check(question, answer, context=PASSAGES, threshold=0.4)
    print(
        f"{question} {answer}: {'passed' if verdict else 'held back'} (confidence {verdict.confidence:.2f})"
    )
