"""Adds and verifies the pretrained agents: python benchmarks/pretrained_agents.py --help"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import click

import dqn_tf
from dqn_tf.evaluation.regression import has_score_regression
from dqn_tf.filesystem import slugify

ROOT = Path(__file__).parent.parent
AGENTS_PATH = ROOT / "savedmodels" / "agents.json"
_TFLITE_DIRECTORY = ROOT / "dqn_tf" / "policies" / "pretrained"
_ATARI_PROTOCOLS = ("nature", "noop", "sticky")
# A verification makes dozens of comparisons, so two standard errors would often fail by chance.
_MAX_STANDARD_ERRORS = 3


def read_agents() -> dict[str, Any]:
    return json.loads(AGENTS_PATH.read_bytes())


def round_score(mean: float, standard_error: float) -> dict[str, float]:
    return {"mean": round(mean, 2), "standard_error": round(standard_error, 2)}


def measure_score(policy: Path, protocol: str) -> dict[str, float]:
    evaluation = dqn_tf.evaluate(policy, protocol=protocol)
    return round_score(evaluation.mean, evaluation.standard_error)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("add")
@click.argument("run")
@click.option("--command", required=True, help="The command that trained RUN.")
@click.option("--quantize", default="int8", show_default=True, help="For the packaged file.")
def add_agent(run: str, command: str, quantize: str) -> None:
    """Exports, converts and scores RUN. It replaces any agent for the same environment."""
    run_info = dqn_tf.info(run)
    assert isinstance(run_info, dqn_tf.RunInfo)
    name = slugify(run_info.game)
    protocols = _ATARI_PROTOCOLS if run_info.protocol in _ATARI_PROTOCOLS else ("greedy",)
    with TemporaryDirectory() as directory:
        model_base, tflite_path = Path(directory, name), Path(directory, f"{name}.tflite")
        dqn_tf.export(run, out=model_base)
        conversion = dqn_tf.convert(model_base, out=tflite_path, quantize=quantize)
        # `convert` has evaluated the float model under its default protocol, with seed 0.
        scores = {
            protocol: round_score(conversion.float_score, conversion.float_score_standard_error)
            if protocol == conversion.protocol
            else measure_score(model_base, protocol)
            for protocol in protocols
        }
        shutil.rmtree(AGENTS_PATH.with_name(name), ignore_errors=True)
        model_base.move_into(AGENTS_PATH.parent)
        tflite_path.move_into(_TFLITE_DIRECTORY)
    record = {"command": command, "seconds": round(run_info.seconds), "scores": scores}
    agents = dict(sorted((read_agents() | {name: record}).items()))
    AGENTS_PATH.write_text(json.dumps(agents, indent=2) + "\n", encoding="utf-8")
    click.echo(f"{name}: {scores}")


@main.command("verify")
@click.argument("names", nargs=-1)
@click.option("--seed", default=1000, show_default=True, help="Of the new episodes.")
def verify_agents(names: tuple[str, ...], seed: int) -> None:
    """Checks that both files of each agent, or of NAMES, hold every recorded score."""
    agents, failure_count = read_agents(), 0
    for name in names or agents:
        for path in (AGENTS_PATH.with_name(name), _TFLITE_DIRECTORY / f"{name}.tflite"):
            for protocol, expected in agents[name]["scores"].items():
                actual = dqn_tf.evaluate(path, protocol=protocol, seed=seed)
                has_failed = has_score_regression(
                    actual, SimpleNamespace(**expected), _MAX_STANDARD_ERRORS
                )
                failure_count += has_failed
                click.echo(
                    f"{'FAILED' if has_failed else 'passed'}: {path.name}, {protocol} protocol:"
                    f" {actual.mean:.2f} ± {actual.standard_error:.2f}, recorded {expected['mean']}"
                )
    if failure_count:
        raise click.ClickException(f"{failure_count} scores are below their recorded values.")


if __name__ == "__main__":
    main()
