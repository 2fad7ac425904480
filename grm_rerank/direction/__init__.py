"""States -> score -> confidence, and the file that holds a direction."""
