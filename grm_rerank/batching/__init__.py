"""Work in bulk: the server's queue, and files that can be resumed."""
