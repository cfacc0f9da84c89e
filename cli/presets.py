from dataclasses import asdict

import click

import dqn_tf

from .output import Output, print_output


@click.command()
@click.argument("name", required=False)
@print_output
def presets(name: str | None) -> Output:
    """List the presets, or explain each setting of one."""
    from dqn_tf.config.loading import format_config, parse_preset_name, resolve_settings

    descriptions = dqn_tf.presets()
    if name is None:
        lines = [f"{preset:<13}{description}" for preset, description in descriptions.items()]
        return Output({"presets": descriptions}, "\n".join(lines))
    name = parse_preset_name(name)
    settings = resolve_settings(name)
    fields = {"preset": name, "description": descriptions[name], "settings": asdict(settings)}
    return Output(fields, f"# {descriptions[name]}\n{format_config(name, settings)}".rstrip())
