"""Text -> hidden states: the prompt, the prefix tree and the model."""
