"""Binds the server's ports before the model loads, so that a conflict is reported at once."""

import socket

from ..errors import InputError


def create_listener(host: str, port: int, parameter_name: str) -> socket.socket:
    """Returns a listening socket. An `InputError` gives `port` as `parameter_name`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip() or "127.0.0.1", port), family=family)
    except (OSError, TypeError) as error:  # TypeError: `host` cannot be encoded
        raise InputError(
            f"Cannot listen on `host={host}`, `{parameter_name}={port}`: {error}."
        ) from error


def format_address(listener: socket.socket) -> str:
    """Returns HOST:PORT, as a URL has it."""
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if listener.family == socket.AF_INET6 else f"{host}:{port}"
