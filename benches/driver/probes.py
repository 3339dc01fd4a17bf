"""Questions put to running servers, between or beside the measured requests."""

import re
import socket
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

from .machine import LOOPBACK, BenchError

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Response:
    status: int
    headers: list[tuple[str, str]]
    body: bytes


def get(port: int, path: str) -> Response:
    with closing(HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return Response(response.status, response.getheaders(), response.read())


def response_bytes(port: int) -> int:
    """The size of the upstream's end-to-end header lines and body."""
    response = get(port, "/")
    lines = (f"{n}: {v}\r\n" for n, v in response.headers if n != "Connection")
    return sum(map(len, lines)) + len(response.body)


def nginx_requests(port: int) -> int:
    """How many requests nginx has had, this one included."""
    return int(get(port, "/status").body.splitlines()[2].split()[2])


def metric(port: int, name: str, **labels: str) -> float:
    """The sum of a Prometheus metric's series that have these labels."""
    text = get(port, "/metrics").body.decode()
    series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
    if not series:
        raise BenchError(f"/metrics has no {name}")
    return sum(
        float(value)
        for found, value in series
        if all(f'{label}="{wanted}"' in found for label, wanted in labels.items())
    )


def redis_data_bytes(port: int) -> int:
    """The memory that Redis has allocated, less its clients' buffers."""
    with socket.create_connection((LOOPBACK, port), TIMEOUT_SECONDS) as connection:
        connection.sendall(b"INFO memory\r\n")
        with connection.makefile("rb") as reply:
            text = reply.read(int(reply.readline().removeprefix(b"$"))).decode()
    info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
    return int(info["used_memory"]) - int(info["mem_clients_normal"])
