"""Commands to suggest to the user, quoted for their shell."""

import itertools
import os
import shlex
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


def format_command(*arguments: str) -> str:
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def format_resume_command(run: str, env_name: str, allow_import: Collection[str]) -> str:
    from dqn_tf import InputError
    from dqn_tf.envs.factory import get_required_modules
    from dqn_tf.storage.run_directory import RunDirectory

    wrappers: tuple[str, ...] = ()
    with suppress(InputError):  # `resume` itself reports an unreadable run.
        wrappers = RunDirectory.open(run).spec.wrappers
    modules = [*get_required_modules(env_name, wrappers), *allow_import]
    return format_command("dqn-tf", "resume", run, *_make_import_flags(modules))


def format_next_commands(run: str, allow_import: Collection[str]) -> list[str]:
    """Returns the commands that use a trained run."""
    from dqn_tf.envs.factory import can_render, get_required_modules
    from dqn_tf.storage.run_directory import RunDirectory

    spec = RunDirectory.open(run).spec
    flags = _make_import_flags([*get_required_modules(spec.name, spec.wrappers), *allow_import])
    commands = [format_command("dqn-tf", "evaluate", run, *flags)]
    if can_render(spec):
        video_path = _find_unused_video_path(Path(run))
        commands.append(format_command("dqn-tf", "play", run, "--video", str(video_path), *flags))
    return [
        *commands,
        # Export creates no environment, so it needs only the modules that may define layers.
        format_command("dqn-tf", "export", run, *_make_import_flags(allow_import)),
        format_command("tensorboard", "--logdir", run),
    ]


def _make_import_flags(modules: Collection[str]) -> list[str]:
    return [argument for name in dict.fromkeys(modules) for argument in ("--allow-import", name)]


def _find_unused_video_path(directory: Path) -> Path:
    names = itertools.chain(["episode.mp4"], (f"episode-{n}.mp4" for n in itertools.count(2)))
    paths = (directory / name for name in names)
    return next(path for path in paths if not path.exists(follow_symlinks=False))
