"""Displays the Python API's names in library messages as flags and commands."""

import logging
import re

import click

_API_NAME = re.compile(r"`(?:dqn_tf\.(?P<function>\w+)|(?P<parameter>\w+)(?:=(?P<value>[^`]*))?)`")
_COMMAND_BY_FUNCTION = {"run_study": "study"}  # All others have their command's name.


def translate_api_names(message: str, group_context: click.Context) -> str:
    """Rewrites `name`, `name=value` and `dqn_tf.function`, where they appear in backticks.

    A parameter that the invoked command lacks, or a function without a command, is left unchanged.
    """
    group = group_context.command
    assert isinstance(group, click.Group)
    command = group.commands.get(group_context.invoked_subcommand or "", group)
    parameters = {parameter.name: parameter for parameter in command.params}

    def translate_match(match: re.Match[str]) -> str:
        if function := match["function"]:
            name = _COMMAND_BY_FUNCTION.get(function, function)
            return f"`dqn-tf {name}`" if name in group.commands else match[0]
        parameter = parameters.get(match["parameter"])
        if isinstance(parameter, click.Option):
            flag, value = parameter.opts[0], match["value"]
            return flag if parameter.is_flag or value is None else f"{flag} {value}"
        return parameter.human_readable_name if parameter else match[0]

    return _API_NAME.sub(translate_match, message)


class TranslatingFormatter(logging.Formatter):
    """Applies `translate_api_names` to each log record."""

    def __init__(self, group_context: click.Context) -> None:
        super().__init__()
        self._group_context = group_context

    def format(self, record: logging.LogRecord) -> str:
        return translate_api_names(super().format(record), self._group_context)
