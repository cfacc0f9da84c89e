from dataclasses import asdict
from typing import Any

import click

import dqn_tf
from dqn_tf.deploy.formats import QUANTIZATION_MODES

from .options import Count, allow_import_option, checkpoint_option, verbose_option
from .output import Output, format_table, print_output


@click.command()
@click.argument("model")
@click.option("--out", required=True, metavar="FILE.tflite", help="A new file.")
@click.option(
    "--quantize",
    type=click.Choice(QUANTIZATION_MODES, case_sensitive=False),
    default="none",
    show_default=True,
)
@click.option("--episodes", type=Count(), help="Evaluation episodes per model. [default: 30]")
@click.option("--allow-worse", is_flag=True, help="Write the file even if its score regresses.")
@checkpoint_option
@allow_import_option
@print_output
@verbose_option
def convert(model: str, **options: Any) -> Output:
    """Write a .tflite file for devices. MODEL is a run directory or a SavedModel.

    Both the float model and the converted model are evaluated, to compare their scores.
    """
    result = dqn_tf.convert(model, progress=True, **options)
    rows = {
        "wrote": f"{result.path}, {result.bytes / 1e6:.2f} MB, quantize {result.quantize}",
        "latency": f"{result.latency_microseconds:.0f} microseconds per action on one thread",
        "agreement": f"{result.action_agreement:.1%} of the float model's actions",
        "score": f"{result.score:.1f} ± {result.score_standard_error:.1f}, against"
        f" {result.float_score:.1f} ± {result.float_score_standard_error:.1f} in float"
        f" (standard errors, {result.episodes} episodes, {result.protocol} protocol)",
        "runtime": f"LiteRT, or TensorFlow Lite {result.min_runtime_version} or later",
    }
    return Output(asdict(result), format_table(rows))
