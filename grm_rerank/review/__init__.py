"""`grm-rerank review`: a local page that leads from a log to a threshold.

`marks` has the log's rows and what a person made of them, and `estimates` draws conclusions from those. A `Review`
in `session` holds it all, and `app` serves it to the files in `page/`.
"""
