"""What files call things."""

# Each field's usual names. Where a file has several, the earliest here wins.
USUAL_NAMES = {
    "question": "question question_text query prompt messages stem ctx input q user_input",
    # What was retrieved comes first: beside it, `context` is what should have been.
    "context": "retrieved_contexts retrieval_context retrieved_context context contexts passage passages "
    "knowledge reference_contexts",
    "candidates": "candidates choices options endings samples responses completions mc1_targets",
    "candidate": "candidate candidate_answer response model_answer completion option choice actual_output "
    "prediction predicted_answer generated_answer model_output model_response output",
    "correct": "correct is_correct label",
    "faithful": "is_faithful faithful is_grounded grounded is_supported",
    "unfaithful": "is_unfaithful unfaithful is_hallucinated hallucinated is_hallucination hallucination",
    "marks": "marks labels",
    "answer": "correct_answer right_answer best_answer gold_answer correct_option answer_key answer "
    "answer_index gold target solution key",
    "answer_letter": "answer_letter",
    "answer_text": "answer_text",
    "answers": "answers gold_answers correct_answers aliases",
    "reference": "ground_truth ground_truths expected_output expected_answer reference_answer reference",
    "wrong_answers": "wrong_answers incorrect_answers distractors",
    "wrong_answer": "wrong_answer incorrect_answer best_incorrect_answer hallucinated_answer",
    "tools": "tools functions",
    "wrong_spans": "wrong_spans",
    "baseline": "",  # Only a column that the user names.
    "cut_off": "cut_off",
    "group": "group",
    "id": "id question_id qid ind",
}

# Beside one of these, a column named just `answer` may hold a model's answers and not the gold ones.
GOLD_NAMES = f"{USUAL_NAMES['reference']} gold gold_answers correct_answers target"
SCORE_NAMES = "faithfulness answer_relevancy answer_correctness answer_similarity"
# In a quiz, a plain `reference` is where to read more.
GOLD_OPTION_NAMES = USUAL_NAMES["reference"].removesuffix(" reference")

# A file with one of these is deepeval's, which joins passages with bars in CSV and JSON Lines.
DEEPEVAL_NAMES = "actual_output retrieval_context"
