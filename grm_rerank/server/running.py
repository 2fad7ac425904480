"""The app on a socket, under uvicorn."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from grm_rerank.errors import GrmError
from grm_rerank.server.worker import THREAD_NAME


def bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise GrmError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    app: FastAPI, listener: socket.socket, grace: int, on_exit: Callable[[], None] = lambda: None
) -> None:
    # Having finished its requests, uvicorn raises the signal again. That was a clean end, not a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    config = uvicorn.Config(app, access_log=False, log_level="warning", timeout_graceful_shutdown=grace)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    on_exit()
    for worker in [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]:
        worker.join(1)
        if worker.is_alive():  # A pass cannot be interrupted, and Python aborts if it exits during one.
            os._exit(0)
