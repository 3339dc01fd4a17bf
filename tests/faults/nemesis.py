"""The faults. Three lanes deal them from shuffled decks, so that they also overlap."""

import asyncio
import random
import signal
import time
from contextlib import contextmanager
from functools import partial

from .contract import LEASE, STORE_TIMEOUT
from .processes import until

EVERYONE = "*"
# The mean pause after a fault. Most of a run must be calm, or anything could be excused.
PAUSES = {"processes": 2.5, "store": 4.5, "network": 1.5}
PROBE_EVERY = 0.1
# A proxy gives a replica half of its store timeout to confirm a write.
SLOW_PROBE = STORE_TIMEOUT / 2 - PROBE_EVERY


class Nemesis:
    def __init__(self, system, journal):
        self.system, self.journal, self.dealt = system, journal, 0
        store = [self.pause_redis, self.restart_redis]
        if system.store.replicated:
            store += [self.fail_over, self.switch_over]
        self.decks = {
            "processes": [
                self.kill_proxy,
                partial(self.freeze_proxy, 0.1, LEASE),
                partial(self.freeze_proxy, LEASE, 2.5 * LEASE),
                self.restart_proxies,
                self.kill_client,
            ],
            "store": store,
            "network": [
                partial(self.cut, "store", "before"),
                partial(self.cut, "store", "after"),
                partial(self.cut, "store", "late"),
                partial(self.cut, "upstream", "before"),
                partial(self.cut, "upstream", "after"),
                self.isolate_proxy,
                self.crash_upstream,
                self.stall_upstream,
            ],
        }

    async def run(self, enough):
        """Deals every kind of fault once, and then goes on until there is `enough`."""
        in_first_round = set(self.decks)

        async def lane(name, deck):
            dice = random.Random(f"{self.system.seed} {name}")
            while True:
                for fault in dice.sample(deck, len(deck)):
                    await asyncio.sleep(PAUSES[name] * dice.uniform(0.3, 1.7))
                    if not in_first_round and enough():
                        return
                    await fault(dice)
                    self.dealt += 1
                in_first_round.discard(name)

        await asyncio.gather(*(lane(name, deck) for name, deck in self.decks.items()))

    @contextmanager
    def fault(self, kind, proxy=None):
        start = time.monotonic()
        yield
        self.journal.write("fault", start, kind, proxy.number if proxy else EVERYONE)

    async def watch(self):
        """Notes trouble that nobody ordered: a stalled machine or disk, or a failover."""
        last_well, before = time.monotonic(), None
        while True:
            asked = time.monotonic()
            await asyncio.sleep(PROBE_EVERY)
            primaries = await self.system.store.primaries()
            now = time.monotonic()
            changed = before is not None and primaries != before
            if not primaries or changed or now - asked > PROBE_EVERY + SLOW_PROBE:
                self.journal.write("fault", last_well, "observed", EVERYONE)
            else:
                last_well = now
            before = primaries

    async def kill_proxy(self, dice):
        proxy = dice.choice(self.system.proxies)
        with self.fault("proxy-kill", proxy):
            await proxy.process.stop()
        await asyncio.sleep(dice.uniform(0, 1))
        await proxy.start()

    async def freeze_proxy(self, shortest, longest, dice):
        proxy = dice.choice(self.system.proxies)
        with self.fault("proxy-freeze", proxy):
            await proxy.process.freeze(dice.uniform(shortest, longest))

    async def restart_proxies(self, _dice):
        with self.fault("rolling-restart"):
            for proxy in self.system.proxies:
                await proxy.process.stop(signal.SIGTERM)
                await proxy.start()

    async def kill_client(self, dice):
        client = dice.choice(self.system.clients)
        with self.fault("client-kill"):
            await client.stop()
        client.start()

    async def cut(self, link, mode, dice):
        proxy = dice.choice(self.system.proxies)
        with self.fault(f"{link}-cut-{mode}", proxy):
            await self.cutting(proxy.links[link], mode, 0.2, dice.uniform(0.3, 1))

    async def isolate_proxy(self, dice):
        proxy, seconds = (
            dice.choice(self.system.proxies),
            dice.uniform(0.5, 1.5) * LEASE,
        )
        with self.fault("store-partition", proxy):
            await self.cutting(proxy.links["store"], "before", 1, seconds)

    async def cutting(self, cutter, mode, chance, seconds):
        cutter.mode, cutter.chance = mode, chance
        await asyncio.sleep(seconds)
        cutter.mode = None

    async def crash_upstream(self, dice):
        with self.fault("upstream-crash"):
            await self.system.kill_upstream()
        await asyncio.sleep(dice.uniform(0, 0.5))
        await self.system.start_upstream()

    async def stall_upstream(self, dice):
        with self.fault("upstream-stall"):
            await self.system.upstream.freeze(dice.uniform(0.25, 1.5) * LEASE)

    async def victim(self, dice):
        """A primary, and the other servers of its shard."""
        store = self.system.store
        shard = dice.choice(store.shards)
        await until(store.at_rest, "Redis to recover")
        primary = shard[0] if await shard[0].is_primary() else shard[-1]
        return primary, *(server for server in shard if server is not primary)

    async def recovery(self):
        await until(self.system.store.primaries, "Redis to recover")

    async def pause_redis(self, dice):
        primary, *_ = await self.victim(dice)
        with self.fault("redis-pause"):
            await primary.process.freeze(dice.uniform(0.25, 2) * LEASE)
            await self.recovery()

    async def restart_redis(self, dice):
        primary, *_ = await self.victim(dice)
        with self.fault("redis-restart"):
            await primary.process.stop()
            await asyncio.sleep(dice.uniform(0, 0.5))
            await primary.start()
            await self.recovery()

    async def fail_over(self, dice):
        primary, replica = await self.victim(dice)
        with self.fault("redis-failover"):
            await primary.process.stop()
            await until(replica.is_primary, "a failover")
            await primary.start()
            await self.recovery()

    async def switch_over(self, dice):
        """A planned failover, during which the old primary stays up."""
        _, replica = await self.victim(dice)
        ask_again = 0

        async def promoted():
            nonlocal ask_again
            if await replica.is_primary():
                return True
            if time.monotonic() > ask_again and await self.system.store.promote(
                replica
            ):
                ask_again = time.monotonic() + 6
            return False

        with self.fault("redis-switchover"):
            await until(promoted, "a planned failover")
            await self.recovery()
