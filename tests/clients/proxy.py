"""One onceward process, on ports of its own choosing."""

import json
import os
import subprocess
import uuid
from urllib.request import urlopen

from .gates import PATIENCE, until


class Proxy:
    def __init__(self, config, upstream_port, store, log):
        self.log = log
        flags = {
            "--config": config,
            "--upstream": f"http://127.0.0.1:{upstream_port}",
            "--store": store,
            "--listen": "127.0.0.1:0",
            "--admin": "127.0.0.1:0",
            "--log-format": "json",
        }
        arguments = [word for flag in flags.items() for word in flag]
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [os.environ["PROXY_BINARY"], *arguments],
                env={"ONCEWARD_NAMESPACE": uuid.uuid4().hex},
                stderr=output,
            )

    def await_ready(self):
        ready = until(self._ready_line, "the proxy to start")
        self.port = int(ready["listen"].rpartition(":")[2])
        self._admin = ready["admin"]

    def stop(self):
        self._process.kill()
        self._process.wait()

    def count(self, outcome):
        return self._sum("onceward_requests_total{", f'outcome="{outcome}"')

    def await_count(self, outcome):
        until(lambda: self.count(outcome), f"a request to be counted as {outcome}")

    def await_duplicate(self):
        """Returns once a duplicate is held: nothing else asks the store this often."""
        operations = "onceward_store_seconds_count"
        enough = self._sum(operations) + 4
        until(lambda: self._sum(operations) >= enough, "a duplicate to be held")

    def await_settled(self):
        until(lambda: self._sum("onceward_calls_settled_total{"), "the call to end")

    def _ready_line(self):
        text = self.log.read_text()
        assert self._process.poll() is None, f"the proxy exited:\n{text}"
        lines = (json.loads(line) for line in text.split("\n")[:-1])
        return next((line for line in lines if "listen" in line), None)

    def _sum(self, name, label=""):
        with urlopen(f"http://{self._admin}/metrics", timeout=PATIENCE) as response:
            lines = response.read().decode().splitlines()
        series = (line for line in lines if line.startswith(name) and label in line)
        return sum(int(line.split()[-1]) for line in series)
