"""What the proxies' configuration, the clients, the upstream and the checker agree on."""

import zlib

HOST = "127.0.0.1"
PROXIES = 3
ROUTES = ("hold", "retry", "verify")
LEASE = 2.0
TIMEOUT = 1.0
STORE_TIMEOUT = 1.0
ADMIN_TOKEN = "the-operator-of-the-fault-run"
# A file of this name in the run's directory says that the faults have stopped.
QUIET = "quiet"
RESULT_HEADERS = ("content-type", "location", "set-cookie")


def route_of(key):
    return key.partition("-")[0]


def path_of(caller, key):
    """Callers who share a key send the same bytes, but for their credential.

    On the hold route the path also names the account: the operator needs it to look a
    call up, and a record holds no caller.
    """
    route = route_of(key)
    return f"/hold/{caller}" if route == "hold" else f"/{route}"


def response_to(request, caller, key):
    """The status, headers and body that go with the effect of one request."""
    # A lookup's 200 becomes the result, so there the first answer is a 200 as well.
    status = 200 if route_of(key) == "verify" else 201
    values = ("text/plain", f"/effects/{request}", f"caller={caller}")
    line = f"{request} charged {caller} for {key}\n".encode()
    return status, dict(zip(RESULT_HEADERS, values)), line * (1 + zlib.crc32(line) % 12)


def digest(status, headers, body):
    head = " ".join([str(status), *(headers.get(name, "") for name in RESULT_HEADERS)])
    return f"{zlib.crc32(body, zlib.crc32(head.encode())):08x}"


def configuration(listen, admin, upstream, store, confirm_replicas):
    return f"""\
listen = "{HOST}:{listen}"
drain = "10s"
drain_delay = "100ms"

[admin]
listen = "{HOST}:{admin}"

[upstream]
url = "http://{HOST}:{upstream}"

[store]
url = "{store}"
timeout = "{STORE_TIMEOUT:.0f}s"
confirm_replicas = {confirm_replicas}

[defaults]
require_key = true
lease = "{LEASE:.0f}s"
timeout = "{TIMEOUT:.0f}s"

[[route]]
name = "hold"
path = "/hold/{{account}}"
on_unknown = "hold"

[[route]]
name = "retry"
path = "/retry"
on_unknown = "retry"
unknown_on = [500]

[[route]]
name = "verify"
path = "/verify"
on_unknown = "verify"
verify_url = "/effects/by-key/{{key}}"
"""
