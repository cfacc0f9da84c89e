import re
from typing import Any

import click

from .options import verbose_option


def _parse_labels(
    _context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, int]:
    labels: dict[str, int] = {}
    for value in values:
        if not (match := re.fullmatch(r"([\w.-]+)=([0-9]{1,18})", value)):
            raise click.BadParameter(f"expected LABEL=VERSION, such as stable=1, received {value}")
        if labels.setdefault(match[1], int(match[2])) != int(match[2]):
            raise click.BadParameter(f"expected one version for {match[1]}, received two")
    return labels


@click.command()
@click.argument("model_base")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="0.0.0.0 listens on all interfaces."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8501,
    show_default=True,
    metavar="P",
    help="The REST port. 0 selects an unused port.",
)
@click.option(
    "--grpc-port",
    type=click.IntRange(0, 65535),
    metavar="P",
    help="The gRPC port. 0 selects an unused port. [default: 8500 with the default --port]",
)
@click.option(
    "--versions",
    "version_count",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    metavar="N",
    help="How many of the newest versions to keep loaded.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    callback=_parse_labels,
    metavar="LABEL=VERSION",
    help="Keep a version loaded, and serve it under /labels/LABEL. Repeatable.",
)
@click.option("--log-requests", is_flag=True, help="Print one line for each request.")
@verbose_option
def serve(model_base: str, **options: Any) -> None:
    """Serve an exported model's newest version, with TF Serving's REST and gRPC APIs."""
    from dqn_tf.serving.launch import serve_model

    serve_model(model_base, **options)
