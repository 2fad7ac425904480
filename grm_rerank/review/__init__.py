"""`grm-rerank review`: a local page that leads from a log to a threshold.

`items` are the log's rows with their verdicts, and `marks` are what a person made of them. `estimates` and `adapting`
draw conclusions from both. A `Review` holds it all, and `app` serves it to the files in `page/`.
"""
