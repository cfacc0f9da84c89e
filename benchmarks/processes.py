"""Launching `dqn-tf` processes from the benchmarks."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click

DQN_TF_COMMAND = (sys.executable, "-m", "dqn_tf.cli")


class Server(NamedTuple):
    process: subprocess.Popen[str]
    rest_url: str
    grpc_url: str | None


@contextmanager
def start_server(model_base: str | Path, python: str = sys.executable) -> Iterator[Server]:
    """Runs `python`'s `dqn-tf serve` on unused ports, and yields it once it is ready."""
    # -P keeps this checkout, if it is the working directory, from shadowing that of `python`.
    command = [python, "-P", *DQN_TF_COMMAND[1:], "serve", str(model_base), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            output = ""
            while "Ready" not in output:
                if not (line := process.stderr.readline()):
                    raise click.ClickException(f"`dqn-tf serve` failed:\n{output}")
                output += line
            # A full pipe would block the server.
            threading.Thread(target=process.stderr.read, daemon=True).start()
            urls = {scheme: url for url, scheme in re.findall(r"((http|grpc)://\S+)", output)}
            yield Server(process, urls["http"], urls.get("grpc"))
        finally:
            process.kill()
