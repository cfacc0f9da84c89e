import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest

import dqn_tf
from dqn_tf.cli import main
from dqn_tf.study.search_file import SearchFile

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("savedmodels/*.md")]


@pytest.mark.slow
def test_python_examples_run(read_code_blocks, run_examples):
    pages_with_own_tests = {"environments.md", "tf-agents.md"}
    pages_with_code = {page.name for page in PAGES if read_code_blocks(page, "python")}
    assert pages_with_code - pages_with_own_tests == {"python.md"}
    run_examples("python.md")
    assert Path("cartpole.tflite").exists()


def test_python_page_keeps_released_examples(read_code_blocks):
    """With `test_python_examples_run`, this shows that code written for 0.1.0 still runs."""
    released_blocks = read_code_blocks(ROOT / "tests" / "released_python_examples.md", "python")
    assert len(released_blocks) == 5
    assert read_code_blocks(ROOT / "docs" / "python.md", "python")[:5] == released_blocks


def test_study_examples_are_valid(read_code_blocks):
    grid_text, search_text = read_code_blocks(ROOT / "docs" / "studies.md", "toml")
    Path("search.toml").write_text(search_text)
    assert SearchFile.load(Path("search.toml"), ()).stage_steps == [3000, 9000, 27000]
    Path("sampling.toml").write_text(grid_text)
    assert len(dqn_tf.run_study("sampling.toml", dry_run=True).runs) == 12


@pytest.mark.slow
def test_documented_commands_are_valid(run_cli):
    # Commands that need the guide's module have their own test.
    text = "".join(page.read_text("utf-8") for page in PAGES if page.name != "environments.md")
    lines = re.findall(r"(?m)^(?:\S+/)?dqn-tf ([a-z]+ .*)$", text)
    lines += [f"train pong {flags}" for flags in re.findall(r"\| `(--preset [^`]+)` \|", text)]
    assert len(lines) > 20
    Path("runs/search").mkdir(parents=True)
    Path("runs/search/best.toml").touch()  # `tune` writes it.
    for line in lines:
        name, *arguments = shlex.split(line.replace("pong --preset tabular", "taxi"), comments=True)
        if name == "train" and "battery" not in line:
            assert run_cli(name, *arguments, "--dry-run").exit_code == 0, line
        else:
            main.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?=[^)])([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("script", [path.name for path in sorted(ROOT.glob("docs/write_*.py"))])
def test_generated_page_is_current(script):
    writer = runpy.run_path(ROOT / "docs" / script)
    assert writer["PAGE"].read_text("utf-8") == writer["render_page"](), f"Run docs/{script}."


def test_every_public_member_and_parameter_is_documented():
    writer, undocumented = runpy.run_path(ROOT / "docs" / "write_api.py"), []
    for name, value in (m for n in dqn_tf.__all__ for m in writer["iterate_members"](n)):
        if not (summary := writer["split_sections"](value)[""]):
            undocumented.append(name)
        # A subclass inherits fields, and "Like `other`" refers to the Args of a sibling method.
        sources = list(value.__mro__) if inspect.isclass(value) else [value]
        if match := re.match(r"Like `(\w+)`", summary):
            sources.append(getattr(getattr(dqn_tf, name.partition(".")[0]), match[1]))
        documented = {
            key
            for sections in map(writer["split_sections"], sources)
            for title in ("Args", "Attributes")
            for key in writer["parse_entries"](sections.get(title, ""))
        }
        parameters = [parameter.name for parameter in writer["get_parameters"](value)]
        undocumented += [f"{name}({key})" for key in parameters if key not in documented]
    assert undocumented == []
