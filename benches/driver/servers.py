"""How each server is configured and started."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template

from . import probes
from .machine import LOOPBACK, Machine, Server, free_ports, serve

CONF_DIR = Path(__file__).resolve().parent.parent / "conf"
LUA_MODULES = """\
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;"""
# nginx and its Lua module refuse a literal of about 4 KiB.
LITERAL_BYTES = 3000


class _Conf(Template):
    delimiter = "@"


def _render(name: str, **values: object) -> str:
    lines = (CONF_DIR / name).read_text().splitlines(keepends=True)
    text = "".join(line for line in lines if not line.startswith("#"))
    return _Conf(text).substitute(values)


def response_body(size: int) -> str:
    """JSON of exactly this size, with random ids to compress like a real one."""
    ids = random.Random(0)
    lines: list[dict[str, object]] = []
    charge = {"id": "ch_3Nq8Zk2e", "status": "succeeded", "lines": lines, "receipt": ""}

    def encoded() -> str:
        return json.dumps(charge, separators=(",", ":"))

    while len(encoded()) < size - 60:
        lines.append({"id": ids.randbytes(12).hex(), "amount": ids.randrange(10_000)})
    charge["receipt"] = ids.randbytes(30).hex()[: size - len(encoded())]
    return encoded()


@contextmanager
def _nginx(
    machine: Machine,
    site: str,
    *,
    core: int,
    lua: bool,
    connections: int = 2048,
    **values: object,
) -> Iterator[Server]:
    [port] = free_ports(1)
    with machine.directory() as directory:
        conf = _render(
            "nginx.conf",
            modules=LUA_MODULES if lua else "",
            connections=connections,
            site=_render(site, port=port, **values),
        )
        (directory / "nginx.conf").write_text(conf)
        command = ["nginx", "-p", directory, "-c", "nginx.conf"]
        with serve(command, core=core, port=port, directory=directory) as server:
            yield server


@contextmanager
def upstream(
    machine: Machine, body: str, delay: float, connections: int
) -> Iterator[Server]:
    """Answers every request with 201 and `body`, after `delay` seconds."""
    if delay:
        respond = f"""content_by_lua_block {{
            ngx.req.discard_body()
            ngx.sleep({delay})
            ngx.status = 201
            ngx.header["Content-Length"] = {len(body)}
            ngx.print('{body}')
        }}"""
    else:
        starts = range(LITERAL_BYTES, len(body), LITERAL_BYTES)
        respond = "".join(f"set $p{i} '{body[i : i + LITERAL_BYTES]}';" for i in starts)
        rest = "".join(f"$p{i}" for i in starts)
        respond += f"return 201 '{body[:LITERAL_BYTES]}{rest}';"
    with _nginx(
        machine,
        "upstream.conf",
        core=machine.load_core,
        lua=delay > 0,
        connections=connections + 2048,
        respond=respond,
    ) as server:
        yield server


@contextmanager
def redis(machine: Machine) -> Iterator[Server]:
    [port] = free_ports(1)
    command = ["redis-server", "--bind", LOOPBACK, "--port", port, "--save", ""]
    command += ["--logfile", "/dev/null"]
    with (
        machine.directory() as directory,
        serve(command, core=machine.load_core, port=port, directory=directory) as it,
    ):
        yield it


@contextmanager
def plain_nginx(machine: Machine, app: Server) -> Iterator[Server]:
    core = machine.subject_core
    with _nginx(
        machine, "plain.conf", core=core, lua=False, upstream_port=app.port
    ) as it:
        yield it


@contextmanager
def lua_nginx(machine: Machine, app: Server, store: Server) -> Iterator[Server]:
    with _nginx(
        machine,
        "lua.conf",
        core=machine.subject_core,
        lua=True,
        conf_dir=CONF_DIR,
        upstream_port=app.port,
        redis_port=store.port,
    ) as server:
        yield server


@contextmanager
def haproxy(machine: Machine, app: Server) -> Iterator[Server]:
    [port] = free_ports(1)
    with machine.directory() as directory:
        conf = _render("haproxy.cfg", port=port, upstream_port=app.port)
        (directory / "haproxy.cfg").write_text(conf)
        command = ["haproxy", "-db", "-f", "haproxy.cfg"]
        core = machine.subject_core
        with serve(command, core=core, port=port, directory=directory) as server:
            yield server


@contextmanager
def onceward(
    machine: Machine, app: Server, store: Server | None, config: str
) -> Iterator[tuple[Server, int]]:
    """Gives the server and its admin port. With no `store` it uses the embedded one."""
    port, admin_port = free_ports(2)
    with machine.directory() as directory:
        embedded = f"file:{directory / 'records.db'}"
        command = [
            machine.onceward,
            *("--listen", f"{LOOPBACK}:{port}"),
            *("--admin", f"{LOOPBACK}:{admin_port}"),
            *("--upstream", f"http://{LOOPBACK}:{app.port}"),
            *("--store", f"redis://{LOOPBACK}:{store.port}" if store else embedded),
        ]
        if config:
            (directory / "onceward.toml").write_text(config)
            command += ["--config", "onceward.toml"]
        with serve(
            command,
            core=machine.subject_core,
            port=port,
            directory=directory,
            is_ready=lambda: probes.get(admin_port, "/readyz").status == 200,
        ) as server:
            yield server, admin_port
