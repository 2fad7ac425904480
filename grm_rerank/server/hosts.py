"""Keep web pages away from a server that trusts whoever can reach it on loopback.

A page can post to 127.0.0.1, and can read the replies too if it points its own name there.
"""

from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Request


def comes_from_a_web_page(request: Request, allowed: Collection[str]) -> bool:
    server = request.scope.get("server")
    if not (server and _is_loopback(server[0])):
        return False
    host, origin = _name_in(f"//{request.headers.get('host', 'localhost')}"), request.headers.get("origin")
    allowed = {_name_in(f"//{name}") for name in allowed} - {""}
    # A page cannot point an address elsewhere, as it can a name.
    if not (host in allowed or _is_loopback(host) or _is_address(host)):
        return True
    return origin is not None and not (_name_in(origin) in {host, *allowed} or _is_loopback(_name_in(origin)))


def _name_in(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    return ip_address(name).is_loopback if _is_address(name) else f".{name}".endswith(".localhost")
