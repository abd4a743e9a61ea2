"""TCP port allocation and probing."""

import random
import socket

from clonespot.errors import UserError

LOOPBACK = "127.0.0.1"
# Below the ephemeral port range, so that no outgoing connection can take a server's port while
# the server restarts.
PRIVATE_PORTS = range(20_000, 32_000)
MAX_BIND_ATTEMPTS = 100


def require_free_port(host: str, port: int, option_name: str) -> None:
    """Raise a `UserError` that names `option_name` if `port` cannot be bound on `host`."""
    try:
        _try_bind(host, port)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UserError(
            f"cannot listen on port {port} of {host}: {cause}. Choose another with {option_name}"
        ) from None


def find_free_port(preferred_port: int | None = None) -> int:
    """Return `preferred_port` if it is free on loopback, else a random free port."""
    random_ports = random.SystemRandom().sample(PRIVATE_PORTS, MAX_BIND_ATTEMPTS)
    for port in filter(None, [preferred_port, *random_ports]):
        try:
            _try_bind(LOOPBACK, port)
        except OSError:
            continue
        return port
    raise UserError(f"found no free port on {LOOPBACK}")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _try_bind(host: str, port: int) -> None:
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    socket.create_server((host, port), family=address_family).close()
