"""Files, and rows in memory, as examples and queries.

`sources` turns each format into rows, `columns` finds our fields by the tables in `names`, `shapes` says what a
labelled row holds, and `examples` and `queries` build the records.
"""

from grm_rerank.data.examples import load_examples
from grm_rerank.data.queries import Joining, QueryRow, load_queries, row_query, scan_queries

__all__ = ["Joining", "QueryRow", "load_examples", "load_queries", "row_query", "scan_queries"]
