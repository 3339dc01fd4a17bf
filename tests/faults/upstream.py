"""The upstream process. It deduplicates nothing: a line in its journal is the effect."""

import asyncio
import random
import sys
from pathlib import Path

from . import journal, wire
from .contract import HOST, LEASE, QUIET, response_to, route_of

# How it treats a call while the faults last, and how often.
PLANS = {
    "plain": 800,
    "chunked": 100,
    "dawdle": 70,  # waits a little before the effect
    "refuse": 15,  # 503, and no effect
    "slow": 5,  # answers after the timeout, and after more than a lease
    "error": 3,  # 500 after the effect
    "vanish": 3,  # hangs up after the effect
    "truncate": 3,  # hangs up in the middle of the body
}


class Upstream:
    def __init__(self, directory, seed):
        self.effects = {}
        for kind, _, *fields in journal.read(directory, "upstream"):
            if kind == "effect":
                request, caller, key = fields[:3]
                self.effects.setdefault((caller, key), request)
        self.journal = journal.Journal(directory, "upstream")
        self.random = random.Random(f"{seed} upstream {self.journal.life}")
        self.plans = [plan for plan, weight in PLANS.items() for _ in range(weight)]
        self.dawdling = set()

    def handle(self, message, transport):
        headers, (method, path, _) = message.headers, message.start
        request, caller = headers["x-request-id"], headers["authorization"].split()[1]
        if method == "GET":
            return self.look_up(transport, request, caller, path.rpartition("/")[2])
        key, attempt = headers["idempotency-key"], headers.get("idempotency-attempt", 1)
        plan = self.random.choice(self.plans)
        call = (transport, request, caller, key, attempt, plan)
        if plan == "refuse":
            self.journal.write("declined", request)
            transport.write(wire.encode("HTTP/1.1 503 Busy", {}))
        elif plan == "dawdle":
            self.dawdling.add((caller, key))
            later(self.random.uniform(0, 0.1), self.take_effect, *call)
        else:
            self.take_effect(*call)

    def take_effect(self, transport, request, caller, key, attempt, plan):
        self.journal.write("effect", request, caller, key, attempt, plan)
        self.effects.setdefault((caller, key), request)
        self.dawdling.discard((caller, key))
        status, headers, body = response_to(request, caller, key)
        whole = wire.encode(f"HTTP/1.1 {status} Done", headers, body)
        if plan == "slow":
            later(LEASE * 1.25, self.finish, transport, request, whole)
        elif plan == "chunked":
            head = whole.partition(b"content-length")[0] + b"transfer-encoding: chunked"
            transport.write(b"%b\r\n\r\n%x\r\n%b\r\n" % (head, len(body), body))
            later(0.002, self.finish, transport, request, b"0\r\n\r\n")
        elif plan == "error":
            transport.write(wire.encode("HTTP/1.1 500 Oops", {}))
        elif plan in ("vanish", "truncate"):
            transport.write(whole[:-5] if plan == "truncate" else b"")
            transport.close()
        else:
            transport.write(whole)

    def finish(self, transport, request, data):
        self.journal.write("finished", request)
        if not transport.is_closing():
            transport.write(data)

    def look_up(self, transport, request, caller, key):
        status, headers, body = 404, {}, b""
        if effect := self.effects.get((caller, key)):
            status, headers, body = response_to(effect, caller, key)
        elif route_of(key) == "hold" and (caller, key) in self.dawdling:
            # Only the operator is told to wait. A proxy has to wait by itself.
            status = 423
        self.journal.write("lookup", request, status)
        transport.write(wire.encode(f"HTTP/1.1 {status} Looked", headers, body))


def later(seconds, *call):
    asyncio.get_running_loop().call_later(seconds, *call)


async def main(directory, seed, port):
    upstream = Upstream(directory, seed)

    class Connection(wire.Peer):
        def message_received(self, message):
            upstream.handle(message, self.transport)

    loop = asyncio.get_running_loop()
    async with await loop.create_server(Connection, HOST, port, backlog=1024) as server:
        while not (directory / QUIET).exists():
            await asyncio.sleep(0.1)
        upstream.plans = ["plain"]
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
