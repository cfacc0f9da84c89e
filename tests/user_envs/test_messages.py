import json
import re
from pathlib import Path

import pytest
from user_cases import DiscreteStateEnv

import dqn_tf

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["LegacyReset", "LegacyStep"])
@pytest.mark.filterwarnings("ignore")
def test_old_gym_api_exits_2_and_writes_nothing(run_cli, name):
    result = run_cli("train", f"user_cases:{name}-v0")
    assert (result.exit_code, "old Gym API" in result.stderr) == (2, True)
    assert not Path("runs").exists()


def test_summary_and_table_use_the_environments_terms(run_cli):
    wrapper = "--set=env.wrappers=gymnasium.wrappers:RecordEpisodeStatistics"
    result = run_cli("train", "user_cases:OffsetDiscrete-v0", "--steps=50k", "--out=run", wrapper)
    assert "a table of 19 states" in result.stderr
    assert "The final evaluation scores 10.00, and a random policy scores" in result.stderr
    commands = [line.split()[1:] for line in result.stdout.splitlines() if "dqn-tf " in line]
    assert [command[0] for command in commands] == ["evaluate", "export"]
    assert run_cli(*commands[0]).exit_code == 0
    table = json.loads(run_cli("info", "run", "--json").stdout)
    assert (table["states"], table["actions"]) == (list(range(2, 21)), [-1, 0, 1])
    assert table["greedy_policy"] == [state % 3 - 1 for state in table["states"]]


def test_table_of_tuples_agrees_with_policy():
    run = dqn_tf.train("Blackjack-v1", steps=5000, progress=False)
    table = dqn_tf.info(run.run)
    assert table.states[-1] == (31, 10, 1)
    assert dqn_tf.load_policy(run.run).act(table.states).tolist() == table.greedy_policy


def test_policy_that_did_not_learn_is_reported(caplog):
    dqn_tf.train(DiscreteStateEnv, steps=300, settings={"learner.learning_rate": 0}, progress=False)
    assert "not clearly better than random" in caplog.text
    assert "always selected the action 0" in caplog.text
    assert "action_mask" not in caplog.text


def test_policy_stuck_on_an_action_without_effect_gets_the_remedy(caplog):
    class NoOpEnv(DiscreteStateEnv):
        def step(self, action):
            return super().step(action) if action else (0, 0.0, False, False, {})

    settings = {"learner.learning_rate": 0, "evaluation.episodes": 1}
    dqn_tf.train(NoOpEnv, steps=300, settings=settings, progress=False)
    assert "exclude such actions with an action_mask" in caplog.text


def test_report_has_no_human_scores(run_cli):
    for seed in (0, 1):
        run_cli("train", "user_cases:OffsetDiscrete-v0", "--steps=500", "--seed", seed)
    report = dqn_tf.report(*sorted(Path("runs").iterdir()), allow_import=["user_cases"])
    text = re.sub(r"base64,[\w+/=]+", "", Path(report.path).read_text("utf-8"))
    assert "t-SNE of the last hidden layer" in text
    assert "human" not in text.lower()
