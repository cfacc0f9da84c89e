import base64
import dataclasses
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import imageio_ffmpeg
import pytest

import dqn_tf

UNSAFE_TEXT = "<script>alert('&amp;')</script>"
TFLITE_MODEL = Path(__file__).parent.parent / "stored" / "1" / "cartpole.tflite"
# IPython's shell replaces global state, so it runs in a subprocess. A kernel sets `shell.kernel`.
NOTEBOOK_SCRIPT = """
import sys
from IPython import InteractiveShell
from IPython.utils.capture import capture_output
import dqn_tf

InteractiveShell.instance().kernel = object()
with capture_output() as captured:
    result = dqn_tf.play(sys.argv[1])
    display(result)
    dqn_tf.play(sys.argv[1], video="episode.gif")
print(*(output.data["text/html"] for output in captured.outputs), sep="\\n")
"""


def read_cells(result):
    table = ElementTree.fromstring(result._repr_html_()).find("table")
    return {row[0].text: "".join(row[1].itertext()) for row in table}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["Conversion", "Evaluation", "Export", "PolicyInfo", "Report", "RunInfo", "Study"]
)
def test_html_summary_shows_every_field_as_text(name):
    result_class = getattr(dqn_tf, name)
    values = {field.name: UNSAFE_TEXT for field in dataclasses.fields(result_class)}
    assert read_cells(result_class(**values)) == values


def test_html_summary_shortens_lists_and_escapes_nested_text():
    scores = [index / 3 for index in range(1000)]
    cells = read_cells(
        dqn_tf.Evaluation([{UNSAFE_TEXT: UNSAFE_TEXT}], "", 0, scores, 0, 0, 0, None)
    )
    assert cells["game"] == 2 * UNSAFE_TEXT
    assert cells["scores"].startswith("[0, 0.333333, ")
    assert cells["scores"].endswith(", 9.66667, and 970 more]")


@pytest.mark.slow
def test_play_embeds_video_in_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    command = [sys.executable, "-c", NOTEBOOK_SCRIPT, TFLITE_MODEL]
    video, summary, image = subprocess.check_output(command, text=True, timeout=120).splitlines()
    mp4_data = re.fullmatch(r'<video controls src="data:video/mp4;base64,(.*)"></video>', video)[1]
    Path("embedded.mp4").write_bytes(base64.b64decode(mp4_data))
    frame_count, _ = imageio_ffmpeg.count_frames_and_secs("embedded.mp4")
    assert f"[{frame_count}]" in summary  # CartPole's return is its number of steps.
    assert base64.b64encode(Path("episode.gif").read_bytes()).decode() in image
