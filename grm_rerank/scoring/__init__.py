"""States -> score -> confidence -> Pick, and the direction with its file. Nothing here imports torch."""
