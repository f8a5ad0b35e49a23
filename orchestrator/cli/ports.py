"""The ports that roles listen on."""

import socket
from contextlib import suppress

import psutil

from orchestrator.cli.terminal import Refusal


def require_free(host: str, port: int, option: str) -> int:
    """Returns the port, which for 0 is any free one. It does not listen, so `is_listening` cannot see this trial."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
            return int(trial.getsockname()[1])
    except OSError as error:
        raise Refusal(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with {option}.") from None


def is_listening(pid: int, port: int) -> bool:
    """Whether that very program has the port. A connection would only show that some program has."""
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # as for one that has just exited
        sockets = psutil.Process(pid).net_connections("tcp")
        return any(each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port for each in sockets)
    return False
