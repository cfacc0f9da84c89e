from pathlib import Path

import pytest

from dqn_tf import InputError
from dqn_tf.study.search_file import SearchFile
from dqn_tf.study.search_space import Choices, Range, parse_search_space
from dqn_tf.study.trial_store import TrialStore

HEADER = 'games = ["cartpole"]\nseeds = [1]\n'
SPACE = "[search]\nlearner.n_step = [1, 3]\n"


def load_search(text):
    Path("search.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return SearchFile.load(Path("search.toml"), ())


def test_space_takes_its_types_from_the_settings():
    table = {
        "Learner": {"Learning-Rate": {"MIN": "1e-5", "max": 1, "log": True}},
        "replay.capacity": {"min": "1k", "max": 1e4},
        "network": {"filters": [[8, 8, 8], "16,32,32"]},
        "env": {"kwargs": {"Gravity": {"min": 1, "max": 9.5}}},
    }
    space = parse_search_space(table)
    assert space == {
        "learner.learning_rate": Range(1e-5, 1.0, True),
        "replay.capacity": Range(1000, 10_000, False),
        "network.filters": Choices([(8, 8, 8), (16, 32, 32)]),
        "env.kwargs.Gravity": Range(1, 9.5, False),
    }
    is_integer = {key: x.is_integer for key, x in space.items() if isinstance(x, Range)}
    assert [key for key in is_integer if is_integer[key]] == ["replay.capacity"]


def test_rounded_sample_stays_within_its_range():
    dimension = Range(0.9, 0.99999, False)
    assert [dimension.get_value(x) for x in (0.912345, 0.99998)] == [0.9123, 0.99999]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("steps = 9000\n", [1000, 3000, 9000]),
        ('steps = 9000\nmin_steps = "2k"\n', [3000, 9000]),
        ("steps = 9000\nmin_steps = 9000\n", [9000]),
        ("", [22_222, 66_666, 200_000]),
    ],
)
def test_stage_lengths(text, expected):
    assert load_search(HEADER + text + SPACE).stage_steps == expected


INVALID_SEARCHES = {
    "no table": (HEADER, "has no [search] table. For a grid, use `dqn-tf study`"),
    "empty table": (HEADER + "[search]", "expected 1 to 200"),
    "too many values": (HEADER + f"search.learner.n_step = {[1] * 201}", "received 201"),
    "variants": (HEADER + "[variants.a]\n" + SPACE, "unknown key 'variants'"),
    "two games": ('games = ["pong", "boxing"]\nseeds = [1]\n' + SPACE, "exactly one, received 2"),
    "repeated seed": ('games = ["pong"]\nseeds = [1, 1]\n' + SPACE, "expected distinct"),
    "trial seed": ('games = ["pong"]\nseeds = [1000000]\n' + SPACE, "below 1,000,000"),
    "no trials": (HEADER + "trials = 0\n" + SPACE, "trials must be an integer from 1"),
    "long first stage": (HEADER + "min_steps = 1e9\n" + SPACE, "min_steps must be"),
    "no evaluation": (HEADER + "settings.evaluation.every_steps = 0\n" + SPACE, "1 or more"),
    "unknown setting": (HEADER + "search.n_step = [1]", "Did you mean learner.n_step"),
    "fixed setting": (HEADER + "search.evaluation.episodes = [1]", "cannot be searched"),
    "single value": (HEADER + "search.learner.n_step = 3", "a list of choices, or a range"),
    "missing bound": (HEADER + "search.learner.n_step = {min = 1}", "or a range"),
    "reversed bounds": (HEADER + "search.learner.n_step = {min = 3, max = 1}", "min < max"),
    "invalid bound": (HEADER + "search.learner.discount = {min = 0, max = 2}", "received 2"),
    "log of zero": (HEADER + "search.learner.discount = {min=0, max=1, log=true}", "min > 0"),
    "boolean range": (HEADER + "search.network.noisy = {min=false, max=true}", "not a number"),
    "invalid choice": (HEADER + 'search.network.kind = ["nature"]', "network.kind=nature"),
    "import not allowed": (HEADER + 'search.env.wrappers = [["os:A"]]', "--allow-import os"),
}


@pytest.mark.parametrize(("text", "message"), INVALID_SEARCHES.values(), ids=INVALID_SEARCHES)
def test_invalid_file_is_rejected_before_anything_is_written(run_cli, text, message):
    Path("search.toml").write_text(text)
    result = run_cli("tune", "search.toml")
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())
    assert not Path("runs").exists()


def test_store_reopens_only_for_the_same_search():
    directory = Path("out")
    directory.mkdir()
    store = TrialStore.open(directory, load_search(HEADER + SPACE))
    store.add_trial({"learner.n_step": 1})
    extended = load_search(HEADER.replace("[1]", "[2]") + "trials = 99\n" + SPACE)
    assert TrialStore.open(directory, extended).trials == store.trials
    for text, name in [
        (HEADER + SPACE.replace("1, 3", "3, 1"), "search ranges"),
        (HEADER + "steps = 9000\n" + SPACE, "steps"),
        (HEADER + "settings.learner.double_q = true\n" + SPACE, "settings"),
    ]:
        with pytest.raises(InputError, match=f"was searched with other {name}"):
            TrialStore.open(directory, load_search(text))
    with pytest.raises(InputError, match="is not a search directory"):
        TrialStore.open(Path(), extended)
