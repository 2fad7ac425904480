"""An agent that sits a quiz, and passes on a question when it is not sure enough.

python examples/multiple_choice_agent.py [MODEL]
"""

import sys

from grm_rerank import Query, Reranker

QUIZ = {
    "Which gas do plants take in for photosynthesis?": ["helium", "carbon dioxide", "argon", "neon"],
    "Why does a metal spoon in hot soup get warm?": [
        "Metal conducts heat.",
        "Metal reflects light.",
        "Metal attracts water.",
        "Metal stores sound.",
    ],
    "Which card is on top of my deck?": ["a club", "a heart", "a spade", "a diamond"],
}

reranker = Reranker.from_pretrained(*sys.argv[1:2])
queries = [
    Query(id=question, question=question, candidates=dict(zip("ABCD", options, strict=True)))
    for question, options in QUIZ.items()
]
# If a wrong answer costs as much as a right one earns, answering pays from a confidence of one half.
for pick in reranker.pick_many(queries, threshold=0.5):
    print(pick.id)
    print(f"  {pick.label}) {pick.answer}" if pick else "  Pass.", f"(confidence {pick.confidence:.2f})")
