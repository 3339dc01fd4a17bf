"""The network between a client and the proxy, which a test can break."""

import socket
import socketserver
import threading
from contextlib import suppress


class Network(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, proxy_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.proxy_port = proxy_port
        self.port = self.server_address[1]
        self.connections = []
        self.losing = False

    def lose_next_response(self):
        self.losing = True

    def cut(self):
        """Breaks the connections that are open. New ones work."""
        for connection in list(self.connections):
            connection.cut()

    def sent(self):
        """The bytes that the client sent, for each of its connections."""
        return [bytes(connection.sent) for connection in self.connections]


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.sent = bytearray()
        with socket.create_connection(("127.0.0.1", self.server.proxy_port)) as proxy:
            self.proxy = proxy
            self.server.connections.append(self)
            requests = threading.Thread(target=self._carry_requests, daemon=True)
            requests.start()
            self._carry_responses()
            requests.join()

    def cut(self):
        for end in (self.request, self.proxy):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _carry_requests(self):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                self.sent += data
                self.proxy.sendall(data)
        self.cut()

    def _carry_responses(self):
        with suppress(OSError):
            while data := self.proxy.recv(1 << 16):
                if self.server.losing:
                    self.server.losing = False
                    break
                self.request.sendall(data)
        self.cut()
