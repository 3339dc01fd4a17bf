"""Just enough HTTP/1.1 and RESP, on raw asyncio protocols."""

import asyncio
from typing import NamedTuple

from .contract import HOST


class Message(NamedTuple):
    start: list[str]
    headers: dict[str, str]
    body: bytes

    @property
    def status(self):
        return int(self.start[1])


def encode(start, headers, body=b""):
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{start}\r\n{fields}content-length: {len(body)}\r\n\r\n".encode() + body


def parse(data):
    """The message in `data`, or None while it is not whole. Nobody pipelines."""
    head, blank, rest = data.partition(b"\r\n\r\n")
    if not blank:
        return None
    start, *lines = head.decode("latin-1").split("\r\n")
    headers = {}
    for line in lines:
        name, _, value = line.partition(": ")
        headers[name.lower()] = value
    if "transfer-encoding" in headers:
        body = unchunk(rest)
    else:
        body = rest if len(rest) >= int(headers.get("content-length", 0)) else None
    return None if body is None else Message(start.split(" ", 2), headers, body)


def unchunk(data):
    body = b""
    while True:
        line, end_of_line, data = data.partition(b"\r\n")
        if not end_of_line or len(data) < (size := int(line, 16)) + 2:
            return None
        if size == 0:
            return body
        body, data = body + data[:size], data[size + 2 :]


class Peer(asyncio.Protocol):
    """Either end of an HTTP connection."""

    data = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.data += data
        if message := parse(self.data):
            self.data = b""
            self.message_received(message)

    def message_received(self, message):
        raise NotImplementedError


class Connection(Peer):
    waiter = None

    def message_received(self, message):
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(message)

    def connection_lost(self, _error):
        self.message_received(None)


class Pool:
    """Keep-alive connections to one port."""

    def __init__(self, port):
        self.port, self.idle = port, []

    async def connect(self):
        while self.idle:
            if not (connection := self.idle.pop()).transport.is_closing():
                return connection
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(2):
                return (await loop.create_connection(Connection, HOST, self.port))[1]
        except OSError:
            return None

    async def ask(self, request, patience):
        """The response, or None if no whole one came within `patience` seconds."""
        if (
            not (connection := await self.connect())
            or connection.transport.is_closing()
        ):
            return None
        loop = asyncio.get_running_loop()
        connection.waiter = loop.create_future()
        connection.transport.write(request)
        timer = loop.call_later(patience, connection.transport.abort)
        response = await connection.waiter
        timer.cancel()
        if response and response.headers.get("connection") != "close":
            self.idle.append(connection)
        else:
            connection.transport.abort()
        return response


class Redis:
    """Commands for one server, on connections that are kept."""

    def __init__(self, port):
        self.port, self.idle = port, []

    async def ask(self, *words):
        """The reply as text. Empty if it was an error or none came."""
        reader, writer = self.idle.pop() if self.idle else (None, None)
        try:
            async with asyncio.timeout(1):
                if not reader:
                    reader, writer = await asyncio.open_connection(HOST, self.port)
                writer.write(" ".join(map(str, words)).encode() + b"\r\n")
                reply = await read_reply(reader)
        except (OSError, EOFError):
            if writer:
                writer.close()
            return ""
        self.idle.append((reader, writer))
        return reply


async def read_reply(reader):
    line = (await reader.readuntil(b"\r\n")).decode()
    kind, text = line[0], line[1:-2]
    if kind == "*":
        return " ".join([await read_reply(reader) for _ in range(int(text))])
    if kind == "$" and text != "-1":
        return (await reader.readexactly(int(text) + 2))[:-2].decode()
    return text if kind in "+:" else ""
