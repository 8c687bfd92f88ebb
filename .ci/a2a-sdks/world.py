"""The processes that the cases run against: agents, their guards, and nginx."""

import asyncio
import collections
import contextlib
import itertools
import json
import os
import re
import shutil
import socket
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

HERE = Path(__file__).parent
OWNER, PLANNER, STRANGER = (
    f"did:csb:acme:{name}" for name in ("origin:owner", "agent:planner", "agent:stranger")
)
CONFIG = "[memory]\nkeep_text = true\n"

numbers = itertools.count()
processes, reservations = [], []


async def spawn(name, *command, **options):
    """Starts a process that lasts until `stop_all`, with its errors in NAME.log."""
    with open(f"{name}.log", "ab") as log:
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": log, "limit": 2**24, **options}
        processes.append(process := await asyncio.create_subprocess_exec(*command, **options))
    return process


async def stop_all():
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    for held in reservations:
        held.close()


async def run(*command, given=None):
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE if given else DEVNULL, stdout=PIPE, stderr=PIPE
    )
    output, errors = await process.communicate(given and given.encode())
    assert process.returncode == 0, f"{command}: {output.decode()}{errors.decode()}"
    return output.decode()


def csb(home, *arguments, given=None):
    return run("csb", "--home", home, *arguments, given=given)


async def make_home(home, did):
    await csb(home, "init", did)
    Path(f"{home}.json").write_text(await csb(home, "did"))


async def grant(did, *flags):
    """The files of a holder with a new grant."""
    home, chain = did.rpartition(":")[2], f"{next(numbers)}.jwt"
    Path(chain).write_text(await csb("owner", "grant", did, "--scope", "docs", *flags))
    key = next(Path(home, "keys").glob("*.pem"))
    return {"home": home, "document": f"{home}.json", "key": str(key), "chain": chain}


def reserve_port():
    """A server can listen on this port, but Linux no longer hands it out as a free one."""
    reservations.append(held := socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


class Agents:
    """The test agents, and all that they have reported."""

    def __init__(self):
        self.processes, self.readers = [], []
        self.reports = collections.defaultdict(list)
        self.arrivals = collections.defaultdict(asyncio.Event)

    async def start(self, name, *command, **environment):
        process = await spawn(name, *command, env={**os.environ, **environment})
        self.processes.append(process)
        self.readers.append(asyncio.create_task(self.read(process)))

    async def read(self, process):
        async for line in process.stdout:
            report = json.loads(line)
            self.reports[report["event"], report["about"]].append(report)
            self.arrivals[report["event"], report["about"]].set()

    async def until(self, event, about):
        await self.arrivals[event, about].wait()
        return self.reports[event, about][0]

    def has(self, event, about):
        return self.arrivals[event, about].is_set()

    async def release(self, order):
        await self.until("got", order)
        for process in self.processes:
            process.stdin.write(f"{order}\n".encode())


class Guard:
    """`csb serve` with a home of its own. Its card names nginx's address."""

    def __init__(self, name, upstream, *flags):
        self.name, self.did = name, f"did:csb:acme:agent:{name.replace('.', '')}"
        self.front_port = reserve_port()
        self.front = f"http://127.0.0.1:{self.front_port}"
        self.flags = ["--upstream", upstream, "--public-url", self.front, *flags]
        self.url = f"http://127.0.0.1:{reserve_port()}"

    async def make(self, config=""):
        await make_home(self.name, self.did)
        for known in ("owner", "planner", "stranger"):
            await csb(self.name, "pin", f"{known}.json")
        Path(self.name, "config.toml").write_text(CONFIG + config)
        await self.start()
        return self

    async def start(self):
        address = self.url.removeprefix("http://")
        serve = ["serve", "--listen", address, "--require-scope", "docs", *self.flags]
        self.process = await spawn(self.name, "csb", "--home", self.name, *serve)
        line = (await self.process.stdout.readline()).decode()
        assert line.startswith("listening on "), f"the guard {self.name} did not start"

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def revoke(self, holder):
        statement = await csb("owner", "revoke", "--chain", holder["chain"])
        await csb(self.name, "import", "-", given=statement)

    async def awaiting_approval(self, order):
        """The id of the instruction with `order`, once it waits."""
        while True:
            listing = await csb(self.name, "approvals")
            if found := re.search(rf'(?s).*^(ins_\w+).*"{order}"', listing, re.MULTILINE):
                return found[1]
            await asyncio.sleep(0.1)

    async def approve(self, instruction_id):
        at = ["--at", f"{self.did}={self.url}"]
        await csb("owner", "approvals", *at)
        await csb("owner", "approve", instruction_id, *at)


async def make_certificates():
    """A private authority in ca.pem, and its certificate for 127.0.0.1."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    await run(*f"{new} -subj /CN=authority -keyout ca.key -out ca.pem".split())
    await run(
        *f"{new} -subj /CN=agent -keyout agent.key -out agent.pem -CA ca.pem -CAkey ca.key".split(),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    )


async def start_nginx(guards, tls_port, agent_url):
    """Puts a bare `proxy_pass` before each guard, and TLS before one agent."""
    servers = [
        f"listen 127.0.0.1:{guard.front_port}; location / {{ proxy_pass {guard.url}; }}"
        for guard in guards
    ]
    servers.append(
        f"listen 127.0.0.1:{tls_port} ssl; client_max_body_size 8m;"
        " ssl_certificate agent.pem; ssl_certificate_key agent.key;"
        f" location / {{ proxy_pass {agent_url}; proxy_buffering off; }}"
    )
    Path("servers.conf").write_text("".join(f"server {{ {it} }}\n" for it in servers))
    shutil.copy(HERE / "nginx.conf", ".")
    nginx = await spawn("nginx", "nginx", "-e", "stderr", "-p", os.getcwd(), "-c", "nginx.conf")
    # It writes this file once it listens.
    while not Path("nginx.pid").exists():
        assert nginx.returncode is None, "nginx did not start"
        await asyncio.sleep(0.02)
