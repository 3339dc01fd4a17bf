"""A TCP relay that cuts connections just before or just after it passes on a write."""

import asyncio
import re

from .contract import HOST, STORE_TIMEOUT

PORT = re.compile(rb"(?<=[:\n])\d{5}(?=\r\n)")


class Cutter:
    """All the links from one proxy to one kind of server."""

    def __init__(self, ports, random):
        # For each server's port, the one that leads to it through this relay.
        self.ports, self.random = ports, random
        self.renamed = {b"%d" % far: b"%d" % near for far, near in ports.items()}
        self.listeners = []
        self.mode, self.chance, self.cuts = None, 0, 0

    async def open(self):
        loop = asyncio.get_running_loop()
        for far, near in self.ports.items():
            listener = loop.create_server(
                lambda far=far: Near(self, far), HOST, near, backlog=1024
            )
            self.listeners.append(await listener)

    def shut(self):
        while self.listeners:
            self.listeners.pop().close()

    def rename(self, reply):
        """Sentinel and Cluster name real ports, which would lead around the relay."""
        if HOST.encode() not in reply:
            return reply
        return PORT.sub(lambda port: self.renamed.get(port[0], port[0]), reply)


class Near(asyncio.Protocol):
    """The side that faces the proxy."""

    def __init__(self, cutter, port):
        self.cutter, self.port = cutter, port
        self.far, self.lingering = None, False

    def connection_made(self, transport):
        self.transport = transport
        transport.pause_reading()
        self.dialling = asyncio.create_task(self.dial())

    async def dial(self):
        loop = asyncio.get_running_loop()
        try:
            self.far, _ = await loop.create_connection(
                lambda: Far(self), HOST, self.port
            )
        except OSError:
            self.transport.abort()
        else:
            self.transport.resume_reading()

    def data_received(self, data):
        cutter = self.cutter
        if not cutter.mode or cutter.random.random() >= cutter.chance:
            return self.far.write(data)
        cutter.cuts += 1
        self.transport.abort()
        if cutter.mode != "before":
            # A late write lands after its sender has given up on it and moved on.
            delay = cutter.random.uniform(0, STORE_TIMEOUT) * (cutter.mode == "late")
            self.lingering = True
            asyncio.get_running_loop().call_later(delay, self.last_write, data)

    def last_write(self, data):
        if not self.far.is_closing():
            self.far.write(data)
            asyncio.get_running_loop().call_later(0.1, self.far.close)

    def connection_lost(self, _error):
        if self.far and not self.lingering:
            self.far.close()


class Far(asyncio.Protocol):
    def __init__(self, near):
        self.near = near

    def data_received(self, data):
        if not self.near.transport.is_closing():
            self.near.transport.write(self.near.cutter.rename(data))

    def connection_lost(self, _error):
        self.near.transport.close()
