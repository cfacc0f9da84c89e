"""The command group, which gives every command the same logging, error output and exit statuses."""

from typing import Any

import click

from dqn_tf.errors import InputError, RunError, format_pip_command

from .signals import exit_on_signals
from .translation import TranslatingFormatter, translate_api_names

_EXTRA_BY_MODULE = {
    "jinja2": "report",
    "matplotlib": "report",
    "optuna": "tune",
    "ray": "ray",
    "scipy": "report",
    "sklearn": "report",
}
# The dependencies that requirements-device.txt omits.
_FULL_INSTALL_MODULES = {
    "filelock",
    "google",
    "grpc",
    "grpc_reflection",
    "keras",
    "msgspec",
    "packaging",
    "prometheus_client",
    "psutil",
    "pybase64",
    "tensorboard",
    "tensorflow",
    "tensorflow_serving",
    "urllib3",
    "uvicorn",
}


class _InvalidInputError(click.ClickException):
    """Exits with status 2 like `click.UsageError`, but prints no usage text."""

    exit_code = 2


class CommandGroup(click.Group):
    """Reports each expected kind of failure as one message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        from dqn_tf.runtime.console import log_to_stderr

        try:
            with exit_on_signals(), log_to_stderr(formatter=TranslatingFormatter(ctx)):
                return super().invoke(ctx)
        except click.MissingParameter, BrokenPipeError:
            raise  # click prints the usage, or exits silently as `dqn-tf games | head` expects.
        except click.BadParameter as error:
            raise _InvalidInputError(error.format_message()) from error
        except InputError as error:
            raise _InvalidInputError(translate_api_names(str(error), ctx)) from error
        except (RunError, OSError) as error:
            raise click.ClickException(translate_api_names(str(error), ctx)) from error
        except ModuleNotFoundError as error:
            if not (requirement := _describe_requirement(str(error.name))):
                raise
            raise _InvalidInputError(
                f"Cannot import {error.name}. This command needs {requirement}"
            ) from error


def _describe_requirement(module: str) -> str | None:
    """Returns what to install to get `module`, or None if it is not a known dependency."""
    package = module.partition(".")[0]
    if extra := _EXTRA_BY_MODULE.get(package):
        return f"the {extra} extra: {format_pip_command(f'dqn-tf[{extra}]')}"
    if package in _FULL_INSTALL_MODULES:
        return f"TensorFlow and the rest of the full install: {format_pip_command('dqn-tf')}"
    return None
