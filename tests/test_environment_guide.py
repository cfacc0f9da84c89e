"""Follows docs/environments.md from the Python file to the server and the .tflite file."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

PAGE = Path(__file__).parent.parent / "docs" / "environments.md"


@pytest.mark.slow
def test_guide_runs(read_code_blocks, start_cli_process):
    environment_code, policy_code = read_code_blocks(PAGE, "python")
    Path("battery.py").write_text(environment_code, "utf-8")
    (script,) = read_code_blocks(PAGE, "sh")
    *commands, serve_command = (shlex.split(line)[1:] for line in script.splitlines())
    for command in commands:
        process = start_cli_process(*command)
        messages = process.communicate()[1]
        assert process.returncode == 0, messages

    server = start_cli_process(*serve_command, "--port=0")
    lines = iter(server.stderr.readline, "")
    url = next(match[0] for line in lines if (match := re.search(r"http://\S+", line)))
    (body,) = read_code_blocks(PAGE, "json")
    response = urllib3.request("POST", f"{url}:predict", json=json.loads(body), timeout=120)
    assert response.json()["predictions"][0]["action"] == -1
    subprocess.run([sys.executable, "-c", policy_code], check=True)
