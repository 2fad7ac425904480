"""The one path of every query: route, prepare, read, decide."""
