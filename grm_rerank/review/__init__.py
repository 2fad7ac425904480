"""`grm-rerank review`: a local page on which a person marks a log's answers and chooses a threshold.

`marks` holds the log's rows and the person's marks, and `estimates` draws conclusions from those. A `Review`
in `session` holds it all, and `app` serves it to the files in `page/`.
"""
