"""Plays one Atari episode from a .tflite file, with only LiteRT, ale-py, OpenCV and NumPy.

python examples/bare_litert.py dqn_tf/policies/pretrained/pong.tflite
"""

import argparse
import json
import zipfile
from pathlib import Path

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ale_py import Action, ALEInterface, roms

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a .tflite file from `dqn-tf convert`")
parser.add_argument("--epsilon", type=float, default=0.001, help="the rate of random actions")
parser.add_argument("--record", type=Path, help="a file for the raw observations, for examples/web")
arguments = parser.parse_args()

# The model is also a zip archive, which describes its environment.
with zipfile.ZipFile(arguments.model) as archive:
    game = json.loads(archive.read("description.json"))["game"]
if game["kind"] != "atari" or game["screen"] != "nature":
    parser.error("model must be an Atari policy with the `nature` preprocessing")
run_model = Interpreter(arguments.model).get_signature_runner("serving_default")

emulator = ALEInterface()
emulator.setFloat("repeat_action_probability", 0)
emulator.setInt("max_num_frames_per_episode", 108_000)
emulator.loadROM(roms.get_rom_path(game["name"]))
actions = [Action.__members__[meaning] for meaning in game["action_meanings"]]
screens = [emulator.getScreenGrayscale()]
observation = np.zeros((1, 84, 84, game["stacked_frames"]), np.uint8)
rng, recording, score = np.random.default_rng(0), bytearray(), 0

while not emulator.game_over():
    # Some sprites are drawn only on every other frame. The newest frame is the last channel.
    frame = cv2.resize(np.max(screens[-2:], axis=0), (84, 84), interpolation=cv2.INTER_AREA)
    observation = np.concatenate([observation[..., 1:], frame[None, ..., None]], axis=-1)
    if arguments.record:
        recording += observation.tobytes()
    action_index = run_model(observation=observation)["action"][0]
    if rng.random() < arguments.epsilon:
        action_index = rng.integers(len(actions))
    screens = []
    for _ in range(game["frames_per_step"]):
        score += emulator.act(actions[action_index])
        screens.append(emulator.getScreenGrayscale())

if arguments.record:
    arguments.record.write_bytes(recording)
print(f"score {score}")
