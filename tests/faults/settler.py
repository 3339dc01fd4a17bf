"""The operator: asks the upstream about each held key, and settles or releases it."""

import asyncio
import json
import time

from . import wire
from .contract import ADMIN_TOKEN, HOST, RESULT_HEADERS


class Operator:
    def __init__(self, system, journal):
        self.admin = wire.Pool(system.proxies[0].admin)
        self.upstream = wire.Pool(system.upstream_port)
        self.journal = journal

    async def run(self):
        while True:
            started = time.monotonic()
            held = await self.held()
            listing = time.monotonic() - started
            for record in held.values():
                await self.resolve(record)
            await asyncio.sleep(max(0.5, listing))

    async def held(self):
        """Keys of the other routes get no help: they have to come free by themselves."""
        records, query = {}, "state=unknown"
        while page := await self.call("GET", f"/records?{query}"):
            for record in page["records"]:
                if record["path"].startswith("/hold/") and record["age_seconds"] >= 1:
                    records[record["id"]] = record
            if not page["next"]:
                break
            query = f"state=unknown&cursor={page['next']}"
        return records

    async def resolve(self, record):
        caller, key = record["path"].rpartition("/")[2], record["key"]
        headers = {"authorization": f"Bearer {caller}", "x-request-id": "operator"}
        lookup = wire.encode(f"GET /effects/by-key/{key} HTTP/1.1", headers)
        found = await self.upstream.ask(lookup, 5)
        if not found or found.status == 423:
            return
        action, body = "release", b""
        if found.status != 404:
            answer = {
                "status": found.status,
                "headers": [(name, found.headers[name]) for name in RESULT_HEADERS],
                "body": found.body.decode(),
            }
            action, body = "settle", json.dumps(answer).encode()
        if await self.call("POST", f"/records/{record['id']}/{action}", body):
            self.journal.write("operator", action, caller, key)

    async def call(self, method, target, body=b""):
        headers = {"host": HOST, "authorization": f"Bearer {ADMIN_TOKEN}"}
        request = wire.encode(f"{method} {target} HTTP/1.1", headers, body)
        response = await self.admin.ask(request, 60)
        return (
            json.loads(response.body) if response and response.status == 200 else None
        )
