"""The examples that run a .tflite file without this package: bare LiteRT, and LiteRT.js."""

import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import dqn_tf
from dqn_tf.policies.loading import PRETRAINED

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def pong_episode(tmp_path_factory):
    """Runs the script where neither dqn_tf nor TensorFlow can be imported."""
    path = tmp_path_factory.mktemp("episode") / "observations.bin"
    code = (
        "import runpy, sys; sys.modules.update(dqn_tf=None, tensorflow=None);"
        "runpy.run_path(sys.argv.pop(1))"
    )
    arguments = [EXAMPLES / "bare_litert.py", PRETRAINED["pong"], "--record", path]
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True), path


@pytest.fixture
def web_page():
    assert (EXAMPLES / "web" / "node_modules").is_dir(), "Run `npm ci` in examples/web."
    handler = partial(SimpleHTTPRequestHandler, directory=EXAMPLES / "web")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page
        server.shutdown()


def test_bare_litert_script_wins_pong(pong_episode):
    output, _ = pong_episode
    assert int(output.removeprefix("score ")) >= 15


def test_web_page_computes_our_q_values(web_page, pong_episode):
    _, recording_path = pong_episode
    observations = np.fromfile(recording_path, np.uint8).reshape(-1, 84, 84, 4)
    expect_status = partial(expect(web_page.get_by_role("status")).to_contain_text, timeout=30_000)
    web_page.set_input_files("#model", PRETRAINED["pong"])
    web_page.set_input_files("#recording", recording_path)
    expect_status("Step 0:")
    policy = dqn_tf.load_policy("pong")
    for step in range(100, 1000, 200):
        web_page.fill("#step", str(step))
        expect_status(f"Step {step}:")
        (expected,) = policy.q_values(observations[step : step + 1])
        actual = np.float32(web_page.locator("td:last-child").all_inner_texts())
        np.testing.assert_allclose(actual, expected, atol=1e-4)
        assert web_page.locator(".greedy td").first.inner_text() == str(expected.argmax())

    Path("truncated.bin").write_bytes(bytes(100))
    web_page.set_input_files("#recording", "truncated.bin")
    expect_status("must have 28224 bytes, received 100")
