"""One topology's run: traffic under faults, then the quiet phase, then the verdict."""

import asyncio
import time
from collections import Counter

from . import journal
from .checker import Checker
from .contract import LEASE, QUIET
from .history import History
from .nemesis import Nemesis
from .processes import Machine, RunError
from .settler import Operator
from .system import System

# A key counts as stuck when no client has had any result for this long.
PATIENCE = 15 * LEASE


async def drive(directory, topology, options):
    machine = Machine(directory)
    try:
        system = System(machine, topology, options)
        await system.start()
        log, tally = journal.Journal(directory, "driver"), journal.Tally(directory)
        nemesis = Nemesis(system, log)

        def enough():
            answers = tally.results + tally.refusals
            return answers >= options.requests and nemesis.dealt >= options.faults

        async with asyncio.TaskGroup() as tasks:
            aides = [nemesis.watch(), supervise(machine, tally)]
            aides = [tasks.create_task(aide) for aide in aides]
            await nemesis.run(enough)
            log.write("quiet")
            (directory / QUIET).touch()
            await asyncio.sleep(LEASE)
            aides.append(tasks.create_task(Operator(system, log).run()))
            await clients_finish(system, tally)
            for aide in aides:
                aide.cancel()
        machine.check()
        links = [link for proxy in system.proxies for link in proxy.links.values()]
        log.write("cuts", sum(link.cuts for link in links))
    finally:
        machine.close()


async def supervise(machine, tally):
    answers, since = 0, time.monotonic()
    while True:
        await asyncio.sleep(0.5)
        machine.check()
        tally.update()
        if tally.results > answers:
            answers, since = tally.results, time.monotonic()
        elif time.monotonic() - since > 6 * PATIENCE:
            raise RunError("the clients get no results at all")


async def clients_finish(system, tally):
    results, since = tally.results, time.monotonic()
    while any(client.exit_code() is None for client in system.clients):
        await asyncio.sleep(0.2)
        if tally.results > results:
            results, since = tally.results, time.monotonic()
        elif time.monotonic() - since > PATIENCE:
            return


def judge(directory):
    """The run's figures, and its violations."""
    history = History.of(journal.read(directory))
    checker = Checker(history)
    requests = history.requests.values()
    kinds = [fault.kind for fault in history.faults if fault.kind != "observed"]
    figures = Counter(
        {
            "requests": len(requests),
            "requests answered": sum(r.answered is not None for r in requests),
            "requests answered: result": sum(r.result is not None for r in requests),
            "keys": len({request.subject for request in requests}),
            "faults": len(kinds),
        }
    )
    refusals = (request.refusal for request in requests if request.refusal)
    figures.update(f"requests answered: {status} {code}" for status, code in refusals)
    figures.update(f"faults: {kind}" for kind in kinds)
    figures.update(history.counts)
    figures.update(checker.counts)
    figures["violations"] = len(checker.violations)
    return figures, checker.violations
