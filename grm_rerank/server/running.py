"""The app on a socket, under uvicorn."""

import logging
import os
import signal
import socket
import threading

import uvicorn
from fastapi import FastAPI

from grm_rerank.errors import GrmError
from grm_rerank.server.worker import THREAD_NAME

logger = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise GrmError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: FastAPI, listener: socket.socket, grace: int) -> None:
    # Having finished its requests, uvicorn raises the signal again. That was a clean end, not a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    host, port = listener.getsockname()[:2]
    logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    config = uvicorn.Config(app, access_log=False, log_level="warning", timeout_graceful_shutdown=grace)
    uvicorn.Server(config).run([listener])
    for worker in [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]:
        worker.join(1)
        if worker.is_alive():  # A pass cannot be interrupted, and Python aborts if it exits during one.
            os._exit(0)
