"""Reading: split a conversation's candidates into units, tokenise them, and get their hidden states."""
