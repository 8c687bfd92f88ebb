"""Checks that strangers cannot starve `csb serve`: python3 .ci/strangers.py [SECONDS]

It starts the `csb` in PATH on loopback, under a memory cap of 2 GiB. Twelve
connections post hostile 4 MiB bodies to it. Meanwhile each honest instruction must be
admitted within a second, a revocation must get in, and the server must stay within
its bound on memory. Needs Linux.
"""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice
from pathlib import Path

CAP_KIB = 2 << 20
BODY_BYTES = 4 << 20
CONNECTIONS = 12
MAX_PEAK_MIB = 256
ROUTES = ["/v1/admit", "/v1/import", "/"]
EXECUTOR = "did:csb:acme:agent:writer"


def csb(work: Path, home: str, *arguments: str) -> str:
    command = ["csb", "--home", home, *arguments]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=True)
    return done.stdout


def instruction(work: Path) -> bytes:
    flags = ["--scope", "docs", "--chain", "chain"]
    return csb(work, "planner", "instruct", EXECUTOR, "Fix it", *flags).encode()


def set_up(work: Path) -> None:
    for who in ["origin:owner", "agent:planner", "agent:writer"]:
        home = who.partition(":")[2]
        csb(work, home, "init", f"did:csb:acme:{who}")
        (work / f"{home}.json").write_text(csb(work, home, "did"))
    for home in ["owner", "planner"]:
        csb(work, "writer", "pin", f"{home}.json")
    grant = csb(work, "owner", "grant", "did:csb:acme:agent:planner", "--scope", "docs")
    (work / "chain").write_text(grant)


def hostile_requests(work: Path) -> list[tuple[str, bytes]]:
    """Each has a genuine token, so that it is read as far as any can be."""
    signed = json.loads(instruction(work))
    nested = '{"a":' * 50 + "0" + "}" * 50

    def filled(parts: object, item: str) -> bytes:
        signed["params"]["message"]["parts"] = parts
        before, _, after = json.dumps(signed).partition('"HOLE"')
        count = (BODY_BYTES - len(before) - len(after)) // (len(item) + 1)
        return (before + ",".join([item] * count) + after).encode()

    items = [nested, "[" * 50 + "]" * 50, '{"b":0,"a":0}', "0.1", '"\\n"']
    bodies = [filled([{"data": ["HOLE"]}], item) for item in items]
    bodies.append(filled(["HOLE"], '{"text":""}'))

    # Padding lets dense values pass as a small share of the whole.
    dense = '{"k":[' + ",".join(['{"a":0}'] * 50_000) + "]"
    signed["params"]["message"]["parts"] = [{"data": "HOLE"}]
    notice = {"id": "ntc_" + "0" * 32, "kind": "revocation", "data": "HOLE"}
    for shape in [signed, notice, {"data": "HOLE"}, {"trust_declaration": "HOLE"}]:
        text = json.dumps(shape)
        padded = dense.ljust(BODY_BYTES - len(text)) + "}"
        bodies.append(text.replace('"HOLE"', padded).encode())
    return [(path, body) for body in bodies for path in ROUTES]


def post(connection: HTTPConnection, path: str, body: bytes) -> tuple[int, bytes]:
    connection.request("POST", path, body)
    response = connection.getresponse()
    return response.status, response.read()


def timed(address: str, path: str, body: bytes) -> tuple[str, float]:
    """The refusal's code or else the HTTP status, and the seconds that it took."""
    began = time.monotonic()
    with closing(HTTPConnection(address, timeout=30)) as connection:
        try:
            status, answer = post(connection, path, body)
            outcome = str(json.loads(answer).get("code") or status)
        except (OSError, HTTPException) as error:
            outcome = type(error).__name__
    return outcome, time.monotonic() - began


def flood(
    address: str, requests: list[tuple[str, bytes]], first: int, end: float
) -> list[str]:
    outcomes = []
    with closing(HTTPConnection(address, timeout=120)) as connection:
        for path, body in islice(cycle(requests), first, None):
            if time.monotonic() > end:
                break
            try:
                outcomes.append(str(post(connection, path, body)[0]))
            except (OSError, HTTPException) as error:
                outcomes.append(type(error).__name__)
                break
    return outcomes


def peak_mib(pid: int) -> int | None:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) >> 10
    return None


def measure(work: Path, address: str, pid: int, seconds: float) -> bool:
    requests = hostile_requests(work)
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        firsts = [n * len(requests) // CONNECTIONS for n in range(CONNECTIONS)]
        floods = [pool.submit(flood, address, requests, first, end) for first in firsts]
        admits: list[tuple[str, float]] = []
        while not admits or time.monotonic() < end - seconds / 5:
            time.sleep(0.1)
            admits.append(timed(address, "/v1/admit", instruction(work)))
        revocation = csb(work, "owner", "revoke", "--chain", "chain").encode()
        imported, took = timed(address, "/v1/import", revocation)
        afterwards, _ = timed(address, "/v1/admit", instruction(work))
        hostile = Counter(outcome for each in floods for outcome in each.result())

    honest = Counter(outcome for outcome, _ in admits)
    times = [taken for _, taken in admits]
    median, slowest = statistics.median(times), max(times)
    peak = peak_mib(pid)
    print(f"hostile bodies: {dict(hostile)}")
    print(f"honest admits: {dict(honest)}")
    print(f"their latency: {median:.3f} s at the median, {slowest:.3f} s at most")
    print(f"revocation: {imported} in {took:.3f} s; the next instruction: {afterwards}")
    print(f"peak resident memory: {peak} MiB" if peak else "the server died")
    is_revoked = (imported, afterwards) == ("200", "revoked")
    is_bounded = peak is not None and peak <= MAX_PEAK_MIB
    return set(honest) == {"200"} and slowest < 1 and is_revoked and is_bounded


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 20
    serve = f"ulimit -d {CAP_KIB} && exec csb --home writer serve --listen 127.0.0.1:0"
    # No hostile call is admitted, so the agent is only a port that is held.
    agent = socket.create_server(("127.0.0.1", 0))
    upstream = f"http://127.0.0.1:{agent.getsockname()[1]}/"
    serve += f" --upstream {upstream} --require-scope docs"
    with agent, tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        set_up(work)
        with subprocess.Popen(
            ["sh", "-c", serve], cwd=work, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                line = server.stdout.readline() if server.stdout else ""
                address = line.strip().removeprefix("listening on http://")
                passed = bool(address) and measure(work, address, server.pid, seconds)
            finally:
                server.kill()
    sys.exit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
