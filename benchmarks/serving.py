"""Load-tests the embedded server: python benchmarks/serving.py [--baseline PYTHON]

Each server gets the pretrained Pong model, and shares this machine's cores with the clients.
"""

import base64
import json
import re
import selectors
import shutil
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import click
import numpy as np
import psutil
import urllib3
from processes import Server, start_server

import dqn_tf

PONG_MODEL_PATH = Path(__file__).parent.parent / "savedmodels" / "pong" / "1"
OBSERVATIONS = np.random.default_rng(0).integers(256, size=(256, 84, 84, 4), dtype=np.uint8)
_ROUND_COUNT = 3
_TIMEOUT_SECONDS = 30
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)")


@dataclass
class LoadResult:
    """The latency in seconds of each successful request, and the totals."""

    latencies: list[float] = field(default_factory=list)
    failure_count: int = 0
    seconds: float = 0
    server_cpu_seconds: float = 0
    client_cpu_seconds: float = 0

    @property
    def requests_per_second(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def p99_seconds(self) -> float:
        return float(np.quantile(self.latencies, 0.99))


@dataclass
class Connection:
    start_time: float
    response: bytes = b""


def encode_request(url: str, row_count: int, use_lists: bool) -> bytes:
    """Returns a complete HTTP request, so that sending one costs the clients almost nothing."""
    rows = OBSERVATIONS[:row_count]
    if use_lists:
        body = json.dumps({"instances": rows.tolist()})
    else:
        instances = [{"b64": base64.b64encode(row.tobytes()).decode()} for row in rows]
        body = json.dumps({"signature_name": "from_bytes", "instances": instances})
    parts = urlsplit(url)
    return (
        f"POST {parts.path}:predict HTTP/1.1\r\nHost: {parts.netloc}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def run_clients(url: str, request: bytes, client_count: int, seconds: float) -> LoadResult:
    """Keeps one request in flight on each connection, without retries.

    A client stops when a response says `Connection: close`. A connection that ends in any other
    way is a failure, as is a status other than 200.
    """
    result, parts = LoadResult(), urlsplit(url)
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        start_time = time.perf_counter()
        for _ in range(client_count):
            client = stack.enter_context(
                socket.create_connection((parts.hostname, parts.port or 0))
            )
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(
                client, selectors.EVENT_READ, (client, Connection(time.perf_counter()))
            )
            client.sendall(request)
        while selector.get_map():
            if not (events := selector.select(_TIMEOUT_SECONDS)):
                raise click.ClickException(f"No response within {_TIMEOUT_SECONDS} seconds.")
            for key, _ in events:
                client, connection = key.data
                try:
                    is_open = read_response(
                        client, connection, request, start_time + seconds, result
                    )
                except ConnectionError:
                    is_open, result.failure_count = False, result.failure_count + 1
                if not is_open:
                    selector.unregister(key.fileobj)
        result.seconds = time.perf_counter() - start_time
    return result


def read_response(
    client: socket.socket,
    connection: Connection,
    request: bytes,
    deadline: float,
    result: LoadResult,
) -> bool:
    """Sends the next request once a response is complete. Returns whether the client continues."""
    if not (data := client.recv(2**16)):
        raise ConnectionResetError
    connection.response += data
    head, separator, body = connection.response.partition(b"\r\n\r\n")
    length = _CONTENT_LENGTH.search(head := head.lower())
    if not (separator and length and len(body) >= int(length[1])):
        return True
    now = time.perf_counter()
    if head.startswith(b"http/1.1 200"):
        result.latencies.append(now - connection.start_time)
    else:
        result.failure_count += 1
    if now > deadline or b"connection: close" in head:
        return False
    connection.start_time, connection.response = now, b""
    client.sendall(request)
    return True


def add_load_round(
    total: LoadResult, server: Server, request: bytes, client_count: int, seconds: float
) -> None:
    process = psutil.Process(server.process.pid)
    server_start, client_start = sum(process.cpu_times()[:2]), time.thread_time()
    result = run_clients(server.rest_url, request, client_count, seconds)
    total.client_cpu_seconds += time.thread_time() - client_start
    total.server_cpu_seconds += sum(process.cpu_times()[:2]) - server_start
    total.latencies += result.latencies
    total.failure_count += result.failure_count
    total.seconds += result.seconds


def compare_throughput(
    servers: dict[str, Server], client_count: int, seconds: float, use_lists: bool
) -> None:
    """Alternates between the servers, so that a drift in the machine's speed affects both."""
    click.echo(f"{client_count} clients, one observation per request:")
    requests = {name: encode_request(x.rest_url, 1, use_lists) for name, x in servers.items()}
    totals = {name: LoadResult() for name in servers}
    for name, server in servers.items():
        run_clients(server.rest_url, requests[name], client_count, seconds / 10)  # warm-up
    for _ in range(_ROUND_COUNT):
        for name, server in servers.items():
            add_load_round(
                totals[name], server, requests[name], client_count, seconds / _ROUND_COUNT
            )
    for name, total in totals.items():
        scale = 1e6 / len(total.latencies)
        click.echo(
            f"  {name}: {total.requests_per_second:,.0f} requests/s, median"
            f" {1e3 * median(total.latencies):.1f} ms, p99 {1e3 * total.p99_seconds:.1f} ms,"
            f" {total.failure_count} failed; CPU per request: server"
            f" {scale * total.server_cpu_seconds:.0f} µs, clients"
            f" {scale * total.client_cpu_seconds:.0f} µs"
        )
    if baseline := totals.get("baseline"):
        current = totals["current"]
        speedup = current.requests_per_second / baseline.requests_per_second
        click.echo(
            f"  current / baseline: {speedup:.2f} times the requests/s,"
            f" {current.p99_seconds / baseline.p99_seconds:.2f} times the p99"
        )


def compare_large_request(servers: dict[str, Server], repeat_count: int) -> None:
    def send_request(url: str, request: bytes) -> None:
        if run_clients(url, request, 1, 0).failure_count:
            raise click.ClickException(f"The request to {url} failed.")

    click.echo(f"{len(OBSERVATIONS)} observations in one request, median of {repeat_count}:")
    calls: dict[str, Callable[[], object]] = {
        "in process": partial(dqn_tf.load_policy(PONG_MODEL_PATH).q_values, OBSERVATIONS)
    }
    for name, server in servers.items():
        request = encode_request(server.rest_url, len(OBSERVATIONS), use_lists=False)
        calls[f"{name}, REST"] = partial(send_request, server.rest_url, request)
    for url in filter(None, [servers["current"].rest_url, servers["current"].grpc_url]):
        name = f"current, {urlsplit(url).scheme}:// through load_policy"
        calls[name] = partial(dqn_tf.load_policy(url).q_values, OBSERVATIONS)
    durations: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + repeat_count):
        for name, call in calls.items():
            start_time = time.perf_counter()
            call()
            durations[name].append(time.perf_counter() - start_time)
    medians = {name: median(values[1:]) for name, values in durations.items()}
    for name, value in medians.items():
        click.echo(f"  {name}: {1e3 * value:.1f} ms, {value / medians['in process']:.2f} times")


def measure_disruptions(name: str, server: Server, model_base: Path, client_count: int) -> None:
    """Publishes version 2 under load, and sends SIGTERM once it has been served for a second."""
    served_versions: list[str] = []

    def disrupt_server() -> None:
        time.sleep(1)
        shutil.copytree(PONG_MODEL_PATH, model_base / "next").rename(model_base / "2")
        deadline = time.monotonic() + _TIMEOUT_SECONDS / 2
        while time.monotonic() < deadline and "2" not in served_versions:
            time.sleep(0.2)
            statuses = urllib3.request("GET", server.rest_url).json()["model_version_status"]
            served_versions[:] = [x["version"] for x in statuses if x["state"] == "AVAILABLE"]
        time.sleep(1)
        server.process.terminate()

    thread = threading.Thread(target=disrupt_server)
    thread.start()
    request = encode_request(server.rest_url, 1, use_lists=False)
    result = run_clients(server.rest_url, request, client_count, _TIMEOUT_SECONDS)
    thread.join()
    click.echo(
        f"  {name}: {result.failure_count} failed and {len(result.latencies):,} succeeded, slowest"
        f" {1e3 * max(result.latencies):.0f} ms, final version {', '.join(served_versions)}, exit"
        f" status {server.process.wait(_TIMEOUT_SECONDS)}"
    )


@click.command(help=__doc__)
@click.option("--baseline", metavar="PYTHON", help="The interpreter of another checkout.")
@click.option("--clients", default=32, show_default=True)
@click.option("--seconds", default=18.0, show_default=True, help="Duration of each server's load.")
@click.option("--repeats", default=20, show_default=True, help="Timings of the large request.")
@click.option("--lists", is_flag=True, help="Send single observations as lists, not as base64.")
def main(baseline: str | None, clients: int, seconds: float, repeats: int, lists: bool) -> None:
    interpreters = {"current": sys.executable} | ({"baseline": baseline} if baseline else {})
    with TemporaryDirectory() as directory, ExitStack() as stack:
        model_bases = {name: Path(directory, name, "pong") for name in interpreters}
        servers = {}
        for name, python in interpreters.items():
            shutil.copytree(PONG_MODEL_PATH, model_bases[name] / "1")
            servers[name] = stack.enter_context(start_server(model_bases[name], python))
        compare_throughput(servers, clients, seconds, lists)
        compare_large_request(servers, repeats)
        click.echo("Across a version change and a SIGTERM:")
        for name, server in servers.items():
            measure_disruptions(name, server, model_bases[name], clients)


if __name__ == "__main__":
    main()
