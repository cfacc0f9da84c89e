from dataclasses import asdict

import click

import dqn_tf

from .options import POLICY_HELP
from .output import Output, format_run_info, format_table, print_output


@click.command(epilog=POLICY_HELP)
@click.argument("policy")
@print_output
def info(policy: str) -> Output:
    """Show a run's training progress, or a model's environment and origin."""
    result = dqn_tf.info(policy)
    if isinstance(result, dqn_tf.TableInfo):
        text = f"{format_run_info(result)}\n\n{_format_q_table(result)}"
    elif isinstance(result, dqn_tf.RunInfo):
        text = format_run_info(result)
    else:
        text = _format_policy_info(result)
    return Output(asdict(result), text)


def _format_q_table(run: dqn_tf.TableInfo) -> str:
    states, actions = list(map(str, run.states)), list(map(str, run.greedy_policy))
    state_width = max(map(len, ["state", *states]))
    action_width = max(map(len, ["action", *actions]))
    column_labels = ", ".join(map(str, run.actions))
    lines = [f"{'state':>{state_width}}  {'action':>{action_width}}  Q-values of {column_labels}"]
    for state, action, q_values in zip(states, actions, run.q_table, strict=True):
        cells = "".join(f"{q_value:9.3f}" for q_value in q_values)
        lines.append(f"{state:>{state_width}}  {action:>{action_width}} {cells}")
    return "\n".join(lines)


def _format_policy_info(policy: dqn_tf.PolicyInfo) -> str:
    from dqn_tf.config.loading import flatten_keys

    inputs = [f"{name} {x['dtype']} {list(x['shape'])}" for name, x in policy.inputs.items()]
    rows = {
        "policy": f"{policy.policy} ({policy.kind})",
        "game": f"{policy.game}, {policy.protocol} protocol",
        "input": f"{', '.join(inputs)}, every {policy.frames_per_step} frames",
        "actions": " ".join(policy.action_meanings),
    }
    for key, value in flatten_keys(policy.origin).items():
        rows[key] = str(round(value, 3) if isinstance(value, float) else value)
    return format_table(rows)
