"""The system under test: Redis, the upstream, three proxies, and their clients."""

import asyncio
import random
import sys

from . import contract, wire
from .cutter import Cutter
from .processes import until
from .stores import TOPOLOGIES

CLIENTS = 2


class Proxy:
    def __init__(self, system, number, options):
        machine, store = system.machine, system.store
        self.number, self.port, self.admin = number, machine.port(), machine.port()

        def cutter(name, ports):
            chances = random.Random(f"{system.seed} cuts {number} {name}")
            return Cutter({port: machine.port() for port in ports}, chances)

        self.links = {
            "store": cutter("store", store.ports),
            "upstream": cutter("upstream", [system.upstream_port]),
        }
        text = contract.configuration(
            self.port,
            self.admin,
            self.links["upstream"].ports[system.upstream_port],
            store.url(self.links["store"].ports),
            confirm_replicas=int(store.replicated and not options.no_confirm),
        )
        (file := machine.directory / f"proxy{number}.toml").write_text(text)
        self.process = machine.process(
            f"proxy{number}",
            *(options.binary, "--config", file),
            ONCEWARD_ADMIN_TOKEN=contract.ADMIN_TOKEN,
        )

    async def start(self):
        self.process.start()
        pool = wire.Pool(self.admin)
        headers = {"host": contract.HOST, "connection": "close"}

        async def ready():
            response = await pool.ask(wire.encode("GET /readyz HTTP/1.1", headers), 1)
            return response and response.status == 200

        await until(ready, f"proxy {self.number}")


class System:
    def __init__(self, machine, topology, options):
        self.machine, self.seed = machine, f"{options.seed}-{topology}"
        self.store = TOPOLOGIES[topology](machine)
        self.upstream_port = machine.port()
        self.upstream = self.python("upstream", "upstream", self.upstream_port)
        self.proxies = [Proxy(self, n, options) for n in range(contract.PROXIES)]
        ports, rate = [proxy.port for proxy in self.proxies], options.rate / CLIENTS
        self.clients = [
            self.python(f"client{n}", "client", f"client{n}", rate, *ports)
            for n in range(CLIENTS)
        ]

    def python(self, name, module, *arguments):
        command = (sys.executable, "-m", f"{__package__}.{module}")
        shared = (self.machine.directory, self.seed)
        return self.machine.process(name, *command, *shared, *arguments)

    async def start(self):
        await self.store.start()
        await until(self.store.at_rest, "Redis to form")
        await self.start_upstream()
        for proxy in self.proxies:
            await proxy.links["store"].open()
        await asyncio.gather(*(proxy.start() for proxy in self.proxies))
        for client in self.clients:
            client.start()

    async def start_upstream(self):
        self.upstream.start()

        async def listening():
            if connection := await wire.Pool(self.upstream_port).connect():
                connection.transport.close()
            return connection

        await until(listening, "the upstream")
        for proxy in self.proxies:
            await proxy.links["upstream"].open()

    async def kill_upstream(self):
        # Or the relays would go on accepting connections in its name.
        for proxy in self.proxies:
            proxy.links["upstream"].shut()
        await self.upstream.stop()
