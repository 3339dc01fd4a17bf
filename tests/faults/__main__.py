"""Runs the checker's self-tests, and then the topologies side by side."""

import argparse
import asyncio
import resource
import shutil
import sys
import tempfile
import time
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import run, test_checker
from .processes import die_with_parent
from .stores import TOPOLOGIES

SHOWN = 10


def arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/faults",
        description="Runs three proxies under faults, and checks the history.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--binary", type=Path, help="the onceward to test (default: a release build)")
    add("--seed", type=int, default=1, help="for the faults and the keys (default: 1)")
    add("--topology", choices=TOPOLOGIES, action="append", help="(default: all three)")
    add("--requests", type=int, default=0, help="answered in each topology, at least")
    add("--faults", type=int, default=0, help="in each topology, at least")
    add(
        "--rate", type=float, default=40, help="new keys a second in each (default: 40)"
    )
    add("--keep", action="store_true", help="keep the journals and logs of a pass too")
    add("--no-confirm", action="store_true", help="confirm_replicas = 0; may well fail")
    options = parser.parse_args()
    if not options.binary or not shutil.which(options.binary.absolute()):
        parser.error("--binary must name a program")
    if not shutil.which("redis-server"):
        parser.error("redis-server 7.0 or later must be on the PATH")
    if options.rate <= 0:
        parser.error("--rate must be above zero")
    options.binary = options.binary.absolute()
    return options


def run_topology(directory, topology, options):
    directory.mkdir()
    asyncio.run(run.drive(directory, topology, options))
    return run.judge(directory)


def report(outcomes):
    names = sorted({name for figures, _ in outcomes.values() for name in figures})
    width = max(map(len, names))
    print(" " * width, *(f"{title:>9}" for title in (*outcomes, "total")))
    for name in names:
        row = [figures[name] for figures, _ in outcomes.values()]
        print(name.ljust(width), *(f"{count:>9,}" for count in (*row, sum(row))))
    for topology, (_, violations) in outcomes.items():
        for promise, (caller, key), detail in violations[:SHOWN]:
            print(f"{topology}: {promise}: key {key} of {caller}: {detail}")


def main():
    options, started = arguments(), time.monotonic()
    tests = unittest.defaultTestLoader.loadTestsFromModule(test_checker)
    if not unittest.TextTestRunner().run(tests).wasSuccessful():
        return 1

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    topologies = list(dict.fromkeys(options.topology or TOPOLOGIES))
    directory = Path(tempfile.mkdtemp(prefix="onceward-faults-"))
    print(f"Seed {options.seed}; journals and logs are in {directory}", flush=True)
    with ProcessPoolExecutor(len(topologies), initializer=die_with_parent) as pool:
        runs = {
            name: pool.submit(run_topology, directory / name, name, options)
            for name in topologies
        }
    errors = {name: each.exception() for name, each in runs.items() if each.exception()}
    outcomes = {
        name: each.result() for name, each in runs.items() if name not in errors
    }
    if outcomes:
        report(outcomes)
    for name, error in errors.items():
        print(f"{name} did not finish: {error.__cause__ or error}")

    failed = bool(errors) or any(violations for _, violations in outcomes.values())
    print(f"{'FAILED' if failed else 'Passed'} in {time.monotonic() - started:.0f} s")
    if not failed and not options.keep:
        shutil.rmtree(directory)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
