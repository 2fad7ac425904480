"""`grm-rerank serve`. Importing this needs the `server` extra."""

from grm_rerank.errors import needs_extra

with needs_extra("server"):
    from grm_rerank.server.app import bind, create_app, run

__all__ = ["bind", "create_app", "run"]
