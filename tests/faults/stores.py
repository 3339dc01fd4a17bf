"""Real Redis in each topology.

A replicated primary has exactly one replica. With `confirm_replicas = 1`, whichever
server is promoted then has every confirmed write.
"""

import asyncio

from .contract import HOST
from .processes import until
from .wire import Redis

SERVICE = "faults"
SLOTS = 16384
# Written before each reply, so SIGKILL loses nothing.
REPLICATED = ("appendonly yes", "appendfsync no", "repl-diskless-sync-delay 0")


class Server(Redis):
    def __init__(self, machine, name, settings, *flags):
        super().__init__(machine.port())
        home = machine.directory / name
        home.mkdir()
        lines = (f"bind {HOST}", f"port {self.port}", f'dir "{home}"', *settings)
        (file := home / "redis.conf").write_text("\n".join(lines) + "\n")
        self.process = machine.process(name, "redis-server", file, *flags)

    async def start(self):
        self.process.start()
        await until(lambda: self.ask("PING"), f"Redis on port {self.port}")

    async def is_primary(self):
        return "role:master" in await self.ask("INFO replication")


class Single:
    replicated = False

    def __init__(self, machine):
        settings = ('save ""', "appendonly yes", "appendfsync always")
        self.shards = [[Server(machine, "redis", settings)]]

    @property
    def servers(self):
        return [server for shard in self.shards for server in shard]

    @property
    def ports(self):
        return [server.port for server in self.servers]

    def url(self, through):
        return f"redis://{addresses(self.servers, through)}"

    async def start(self):
        await asyncio.gather(*(server.start() for server in self.servers))

    async def primaries(self):
        """The primary of each shard, or None unless every server is in its place."""
        found = await asyncio.gather(*map(primary_of, self.shards))
        return found if all(found) else None

    async def at_rest(self):
        """Whether one more fault can be survived.

        After a full copy, a replica's file is incomplete until it has been rewritten.
        """
        if not await self.primaries():
            return False
        wanted = (
            "aof_enabled:1",
            "aof_rewrite_in_progress:0",
            "aof_rewrite_scheduled:0",
        )
        infos = [await server.ask("INFO persistence") for server in self.servers]
        return all(fact in info for info in infos for fact in wanted)


class Sentinel(Single):
    replicated = True

    def __init__(self, machine):
        first = Server(machine, "redis0", ('save ""', *REPLICATED))
        follow = f"replicaof {HOST} {first.port}"
        self.shards = [
            [first, Server(machine, "redis1", ('save ""', *REPLICATED, follow))]
        ]
        settings = (
            f"sentinel monitor {SERVICE} {HOST} {first.port} 2",
            f"sentinel down-after-milliseconds {SERVICE} 1000",
            f"sentinel failover-timeout {SERVICE} 2000",
        )
        self.sentinels = [
            Server(machine, f"sentinel{n}", settings, "--sentinel") for n in range(3)
        ]

    @property
    def ports(self):
        return super().ports + [sentinel.port for sentinel in self.sentinels]

    def url(self, through):
        return f"redis+sentinel://{addresses(self.sentinels, through)}/{SERVICE}"

    async def start(self):
        await super().start()
        await until(super().primaries, "the replica")
        for sentinel in self.sentinels:
            await sentinel.start()
            # By default a former primary is left alone for eight seconds and more.
            periods = (
                "info-period 300 ping-period 200 publish-period 300 tilt-period 1000"
            )
            await sentinel.ask("SENTINEL DEBUG", periods)

    async def primaries(self):
        if not (found := await super().primaries()):
            return None
        asks = (each.ask("SENTINEL MASTER", SERVICE) for each in self.sentinels)
        wanted = (
            f" port {found[0].port} ",
            " flags master ",
            " num-slaves 1 ",
            " num-other-sentinels 2 ",
        )
        views = await asyncio.gather(*asks)
        return found if all(fact in view for view in views for fact in wanted) else None

    async def promote(self, _replica):
        return await self.sentinels[0].ask("SENTINEL FAILOVER", SERVICE)


class Cluster(Single):
    replicated = True

    def __init__(self, machine):
        self.bus_ports = [machine.port() for _ in range(6)]
        settings = (
            'save ""',
            *REPLICATED,
            "cluster-enabled yes",
            "cluster-node-timeout 1000",
            "cluster-replica-validity-factor 0",
            "cluster-allow-replica-migration no",
            "cluster-require-full-coverage no",
        )
        servers = [
            Server(machine, f"redis{n}", (*settings, f"cluster-port {port}"))
            for n, port in enumerate(self.bus_ports)
        ]
        self.shards = [servers[0:2], servers[2:4], servers[4:6]]

    def url(self, through):
        return f"redis+cluster://{addresses(self.servers[:3], through)}"

    async def start(self):
        await super().start()
        for n, (primary, _) in enumerate(self.shards):
            slots = (SLOTS * n // 3, SLOTS * (n + 1) // 3 - 1)
            await primary.ask("CLUSTER ADDSLOTSRANGE", *slots)
        for n, server in enumerate(self.servers):
            await server.ask("CLUSTER SET-CONFIG-EPOCH", n + 1)
        await until(self.meet, "the cluster to meet")
        for primary, replica in self.shards:
            follow = f"CLUSTER REPLICATE {await primary.ask('CLUSTER MYID')}"
            await until(lambda r=replica, f=follow: r.ask(f), "a replica")

    async def meet(self):
        """On a busy machine a handshake can time out, so it is repeated."""
        met = True
        for server in self.servers:
            view = await server.ask("CLUSTER NODES")
            known = [line for line in view.splitlines() if "master" in line]
            for other, bus_port in zip(self.servers, self.bus_ports):
                if not any(f":{other.port}@" in line for line in known):
                    await server.ask("CLUSTER MEET", HOST, other.port, bus_port)
                    met = False
        return met

    async def primaries(self):
        views = await asyncio.gather(
            *(each.ask("CLUSTER INFO") for each in self.servers)
        )
        wanted = ("cluster_state:ok", f"cluster_slots_ok:{SLOTS}")
        well = all(fact in view for view in views for fact in wanted)
        return await super().primaries() if well else None

    async def at_rest(self):
        """A replica gets no votes from servers that do not yet know it as one."""
        views = [await server.ask("CLUSTER NODES") for server in self.servers]
        known = all(view.count("slave") == 3 and "fail" not in view for view in views)
        return known and await super().at_rest()

    async def promote(self, replica):
        return await replica.ask("CLUSTER FAILOVER")


async def primary_of(shard):
    infos = await asyncio.gather(*(server.ask("INFO replication") for server in shard))
    primaries = [server for server, info in zip(shard, infos) if "role:master" in info]
    linked = sum("master_link_status:up" in info for info in infos)
    online = sum(info.count("state=online") for info in infos)
    in_place = len(primaries) == 1 and linked == online == len(shard) - 1
    return primaries[0] if in_place else None


def addresses(servers, through):
    return ",".join(f"{HOST}:{through[server.port]}" for server in servers)


TOPOLOGIES = {"single": Single, "sentinel": Sentinel, "cluster": Cluster}
