"""The two cores, and the processes that the benchmark runs on them."""

import os
import platform
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

LOOPBACK = "127.0.0.1"
MIB = 1024 * 1024
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
START_SECONDS = 15


class BenchError(Exception):
    """A server did not start or misbehaved, so there is no figure to report."""


@dataclass(frozen=True)
class Machine:
    """Where the benchmark runs, and the two programs that were built for it."""

    subject_core: int
    load_core: int
    scratch: Path
    onceward: Path
    generator: Path

    @contextmanager
    def directory(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="onceward-bench-", dir=self.scratch) as name:
            yield Path(name)

    def describe(self) -> str:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return (
            f"{model[1] if model else platform.machine()}, Linux {platform.release()}. "
            f"The subject has core {self.subject_core}; the load generator, "
            f"the upstream and Redis share core {self.load_core}."
        )


@dataclass(frozen=True)
class Server:
    """A running server: always one process, so one pid accounts for all of it."""

    pid: int
    port: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / TICKS_PER_SECOND

    def rss_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / MIB


def idle_seconds(core: int) -> float:
    """How long a core has had nothing to run, waits for the disk included."""
    lines = Path("/proc/stat").read_text().splitlines()
    fields = next(line for line in lines if line.startswith(f"cpu{core} ")).split()
    idle, iowait = fields[4:6]
    return (int(idle) + int(iowait)) / TICKS_PER_SECOND


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def pinned(core: int, command: Sequence[object]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


@contextmanager
def serve(
    command: Sequence[object],
    *,
    core: int,
    port: int,
    directory: Path,
    is_ready: Callable[[], bool] = lambda: True,
) -> Iterator[Server]:
    """Runs a server for the length of the block. A failure carries its last output."""
    log = directory / "output.log"
    # A stray ONCEWARD_* variable would change the settings under test.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ONCEWARD_")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            pinned(core, command),
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(port, is_ready):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not start")
            time.sleep(0.02)
        yield Server(process.pid, port)
    except BenchError as error:
        if last_lines := log.read_text(errors="replace").splitlines()[-8:]:
            error.add_note("\n".join([f"Last output of {command[0]}:", *last_lines]))
        raise
    finally:
        # Its state is thrown away, so there is nothing to drain.
        process.kill()
        process.wait()


def _answers(port: int, is_ready: Callable[[], bool]) -> bool:
    try:
        socket.create_connection((LOOPBACK, port), timeout=1).close()
        return is_ready()
    except OSError:
        return False
