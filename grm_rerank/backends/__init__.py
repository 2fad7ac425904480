"""Back ends, which run a model on tokens and give the hidden states of spans."""
