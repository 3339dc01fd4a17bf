"""Each test gets its own service, proxy and network. They share one Redis."""

import os
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from .gates import until
from .network import Network
from .proxy import Proxy
from .service import Service

CONFIGS = Path(__file__).parents[2] / "config"


def pytest_configure():
    if "PROXY_BINARY" not in os.environ:
        raise pytest.UsageError("run these tests with scripts/clients")


@pytest.fixture(scope="session")
def store():
    # pytest's own directories can be too deep for the name of a Unix socket.
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/redis.sock"

        def listening():
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(path) == 0

        command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
        with subprocess.Popen(command, cwd=directory) as redis:
            try:
                until(listening, "Redis to start")
                yield f"redis+unix://{path}"
            finally:
                redis.kill()


@pytest.fixture
def service():
    with _serving(Service()) as service:
        yield service
        service.gate.set()


@pytest.fixture
def start(store, tmp_path):
    """Starts a proxy with a file from config/, and a network in front of it."""
    with ExitStack() as running:

        def start(name, upstream_port, edit=None):
            config = CONFIGS / name
            if edit:
                text = config.read_text()
                assert edit[0] in text, f"{name} no longer has {edit[0]}"
                config = tmp_path / name
                config.write_text(text.replace(*edit))
            proxy = Proxy(config, upstream_port, store, tmp_path / "proxy.log")
            running.callback(lambda: print(proxy.log.read_text()))
            running.callback(proxy.stop)
            proxy.await_ready()
            return proxy, running.enter_context(_serving(Network(proxy.port)))

        yield start


@pytest.fixture
def background():
    """Makes a client's call while the test goes on. Returns its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
