"""`grm-rerank serve`. Importing this needs the `server` extra."""

from grm_rerank.errors import needs_extra

with needs_extra("server"):
    from grm_rerank.server.app import create_app
    from grm_rerank.server.running import bind, run

__all__ = ["bind", "create_app", "run"]
