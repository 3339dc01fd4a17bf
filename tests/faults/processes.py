"""Child processes, and free ports for them."""

import asyncio
import ctypes
import os
import random
import signal
import socket
import subprocess
import time

from .contract import HOST

# Below the ports of outgoing connections, which could take a dead server's place.
PORTS = range(20000, 32000)
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


class RunError(Exception):
    """The run could not be carried through, so it proves nothing."""


def die_with_parent():
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


async def until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            raise RunError(f"waited {seconds} s for {what}")
        await asyncio.sleep(0.05)


class Process:
    def __init__(self, log, command, environment):
        self.log, self.command = log, [str(word) for word in command]
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith("ONCEWARD_")
        }
        self.environment = inherited | environment
        self.child = None

    def start(self):
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                # The parent has no threads.
                preexec_fn=die_with_parent,  # noqa: PLW1509
            )

    def exit_code(self):
        """None unless it has ended without being told to."""
        return self.child and self.child.poll()

    async def stop(self, how=signal.SIGKILL):
        if code := self.exit_code():
            raise RunError(f"{self.log.stem} ended by itself, with status {code}")
        child, self.child = self.child, None
        child.send_signal(how)

        async def ended():
            return child.poll() is not None

        await until(ended, f"{self.log.stem} to end", 30)

    async def freeze(self, seconds):
        self.child.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self.child.send_signal(signal.SIGCONT)


class Machine:
    """Hands out one run's ports and processes, and ends the processes."""

    def __init__(self, directory):
        self.directory, self.processes, self.reservations = directory, [], []

    def port(self):
        """A TCP port is free whenever its server is down. Its UDP twin reserves it."""
        for port in random.SystemRandom().sample(PORTS, 100):
            reservation = socket.socket(type=socket.SOCK_DGRAM)
            try:
                reservation.bind((HOST, port))
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError:
                reservation.close()
            else:
                self.reservations.append(reservation)
                return port
        raise RunError("no port is free")

    def process(self, name, *command, **environment):
        process = Process(self.directory / f"{name}.log", command, environment)
        self.processes.append(process)
        return process

    def check(self):
        for process in self.processes:
            if code := process.exit_code():
                raise RunError(
                    f"{process.log.stem} ended by itself, with status {code}"
                )

    def close(self):
        for process in self.processes:
            if process.child:
                process.child.kill()
                process.child.wait()
        for reservation in self.reservations:
            reservation.close()
