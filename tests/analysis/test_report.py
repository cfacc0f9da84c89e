import csv
import errno
import json
import re
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import dqn_tf
import toy_envs

pytestmark = pytest.mark.slow

UNSAFE_NAME = "=1+1 <img src=x onerror=document.title='hacked'> $x_$"
NO_EVALUATION = {"evaluation.every_steps": 0}


def read_table(report, name):
    with Path(report.files, f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_html(report):
    return Path(report.path).read_text(encoding="utf-8")


def replace_text(path, old_text, new_text):
    text = path.read_text()
    assert old_text in text
    path.write_text(text.replace(old_text, new_text))


def make_evaluations(*means, protocol="noop"):
    return [{"kind": "evaluation", "protocol": protocol, "mean": mean} for mean in means]


def copy_run(source, name, records, seed=0):
    """Returns a copy of a run with another seed and metrics log, and no checkpoints."""
    path = Path(shutil.copytree(source, name, ignore=shutil.ignore_patterns("*.npz")))
    replace_text(path / "config.toml", "seed = 0", f"seed = {seed}")
    lines = [
        json.dumps({"steps": 250 * number, "frames": 1000 * number, "seconds": number, **record})
        for number, record in enumerate(records, 1)
    ]
    incomplete_line = '{"kind": "episo'  # as while the run is training
    (path / "metrics.jsonl").write_text("\n".join([*lines, incomplete_line]))
    return path


@pytest.fixture
def saved_figures(monkeypatch):
    """The figures that the report saves, by file name."""
    figures, save_figure = {}, Figure.savefig

    def record_figure(figure, path, **options):
        figures[path.name] = figure
        save_figure(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return figures


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_works_offline_and_hovering_shows_frame(pong_run):
    run = copy_run(pong_run, UNSAFE_NAME, make_evaluations(-21))
    shutil.copytree(pong_run / "checkpoints", run / "checkpoints", dirs_exist_ok=True)
    report = dqn_tf.report(run)
    assert read_table(report, "runs")[0]["run"] == f"'{UNSAFE_NAME}"
    image_names = {path.name for path in Path(report.files).glob("*.png")}
    assert image_names == {"pong-curves.png", "pong-tsne.png", "pong-value.png"}
    embedding_rows = read_table(report, "pong-tsne")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors, requests = browser.new_page(offline=True), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(report.path).absolute().as_uri())
        assert page.locator("td").first.inner_text() == UNSAFE_NAME
        assert page.locator(".plot i").count() == len(embedding_rows) > 300
        frame = page.locator("figure img")
        assert frame.is_hidden()
        point = page.locator(".plot i").last
        point.hover()
        assert frame.get_attribute("src") == point.get_attribute("data-frame")
        page.wait_for_function("[...document.images].every(image => image.naturalWidth > 0)")
        value = float(page.locator("figcaption").inner_text().split()[-1])
        assert value == pytest.approx(float(embedding_rows[-1]["value"]), abs=1e-3)
        assert (page.title(), errors) == ("dqn-tf report", [])
        assert all(url.startswith(("file:", "data:")) for url in requests)


def test_means_and_ablation_tables(pong_run):
    runs = [
        copy_run(pong_run, "a", make_evaluations(3, 10, 4), seed=1),
        copy_run(pong_run, "b", make_evaluations(14), seed=2),
        copy_run(pong_run, "no-target", make_evaluations(-5), seed=1),
        copy_run(pong_run, "unevaluated", [], seed=3),
    ]
    replace_text(runs[2] / "config.toml", "target_network = true", "target_network = false")
    for run in runs:
        replace_text(run / "run.json", '"pong"', '"breakout"')
    report = dqn_tf.report(*runs)
    default, ablated = read_table(report, "means")
    assert (default["seeds"], float(default["mean"])) == ("2", 9)
    assert float(default["mean of best"]) == 12
    assert float(default["95% margin"]) == pytest.approx(12.706 * 5, rel=1e-4)
    assert float(default["% of human"]) == pytest.approx(100 * (9 - 1.7) / (30.5 - 1.7))
    assert ablated["95% margin"] == ""
    assert "learner.target_network=False" in ablated["variant"]
    ablation_rows = read_table(report, "ablation")
    assert [(row["condition"], row["the paper, at 40M frames"]) for row in ablation_rows] == [
        ("replay, target", "316.8"),
        ("replay, no target", "240.7"),
    ]
    assert [float(row["ours"]) for row in ablation_rows] == [12, -5]
    assert Path(report.files, "normalized.png").exists()
    assert "value plots of b are omitted" in read_html(report)


def test_aggregates_pool_normalized_final_scores(pong_run):
    # Random and human scores are -20.7 and 14.6 on Pong, and 1.7 and 30.5 on Breakout.
    final_scores = {"pong": [-20.7, -3.05], "breakout": [30.5, 30.5]}  # 0, 50, 100 and 100%
    runs = []
    for game, scores in final_scores.items():
        for seed, score in enumerate(scores):
            runs.append(copy_run(pong_run, f"{game}{seed}", make_evaluations(99, score), seed))
            replace_text(runs[-1] / "run.json", '"pong"', f'"{game}"')
    report = dqn_tf.report(*runs, embeddings=False)
    (row,) = read_table(report, "aggregates")
    assert (row["games"], row["runs"], row["unit"]) == ("breakout, pong", "4", "% of human")
    estimate = [float(row[key]) for key in ("interquartile mean", "95% low", "95% high")]
    assert estimate == pytest.approx([75, 50, 75])
    profile = read_table(report, "profiles")
    assert [float(row["threshold"]) for row in profile] == pytest.approx([-5, 0, 50, 100])
    assert [float(row["fraction above"]) for row in profile] == [1, 0.75, 0.5, 0]
    assert Path(report.files, "of-human-profile.png").exists()


def test_final_evaluation_is_compared_with_random_policy(cartpole_run, pong_run, read_metrics):
    record = {"kind": "evaluation", "protocol": "greedy", "mean": 30, "scores": [26, 34] * 2}
    record |= {"std": 4}  # With the random policy's 1.5, the standard error is 2.5.
    baseline = {"random_standard_error": 1.5}
    runs = [
        copy_run(cartpole_run, "better", [record | baseline | {"random_mean": 24.9}]),
        copy_run(cartpole_run, "similar", [record | baseline | {"random_mean": 25.1}]),
        copy_run(cartpole_run, "constant", [record | {"constant_action": "<b>LEFT"}]),
        copy_run(cartpole_run, "without-baseline", [record]),
        copy_run(pong_run, "atari", make_evaluations(5, -21)),
    ]
    report = dqn_tf.report(*runs, cartpole_run, embeddings=False)
    *copied_rows, trained_row = read_table(report, "runs")
    assert [row["random policy"] for row in copied_rows] == ["24.9", "25.1", "", "", "-20.7"]
    assert 10 < float(trained_row["random policy"]) < 50
    final_mean = read_metrics(cartpole_run, "evaluation")[-1]["mean"]
    assert float(trained_row["final evaluation"]) == final_mean
    warnings = dict(
        re.findall(r'class="warning">([\w-]+), \w+ protocol: (.*?)</p>', read_html(report))
    )
    assert list(warnings) == ["similar", "constant", "atari"]
    assert "not clearly better than random: it scores 30.00" in warnings["similar"]
    assert "always selected the action &lt;b&gt;LEFT" in warnings["constant"]


def test_untrained_run_logs_its_constant_action():
    settings = {"learner.learning_rate": 0, "evaluation.episodes": 2}
    run = dqn_tf.train("FrozenLake-v1", steps=300, settings=settings, progress=False).run
    html = read_html(dqn_tf.report(run, embeddings=False))
    assert "always selected the action" in html
    assert "not clearly better than random" in html


def test_report_without_embeddings_shows_progress_and_skips_slow_imports(start_cli_process):
    run = Path(dqn_tf.train("FrozenLake-v1", steps=300, progress=False).run)
    process = start_cli_process("report", run, "--no-embeddings", PYTHONPROFILEIMPORTTIME="1")
    _, stderr = process.communicate(timeout=120)
    assert process.returncode == 0
    assert "Plotting FrozenLake-v1 (1 of 1)." in stderr
    modules = set(re.findall(r"(?m)\| +(\w+)$", stderr))
    assert modules & {"matplotlib", "sklearn", "tensorflow"} == {"matplotlib"}
    assert [path.name for path in Path("report-1-files").glob("*.png")] == [
        "frozenlake-v1-curves.png"
    ]


def test_study_variants_are_merged_only_if_their_settings_match(pong_run):
    for seed, study in enumerate(["first", "second", "different"]):
        run = copy_run(pong_run, f"{study}/run", make_evaluations(seed), seed)
        Path(study, "study.json").write_text('{"variants": {"run": "base", "unstarted": "base"}}')
    replace_text(run / "config.toml", "discount = 0.99", "discount = 0.5")
    means = read_table(dqn_tf.report("first", "second"), "means")
    assert [(row["variant"], row["seeds"]) for row in means] == [("base", "2")]
    means = read_table(dqn_tf.report("first", "second", "different"), "means")
    assert [row["seeds"] for row in means] == ["2", "1"]


def test_long_variant_labels_are_abbreviated():
    """A run of an earlier release differs from today's preset in many settings."""
    source = Path(__file__).parent.parent / "stored" / "1" / "breakout"
    runs = [Path(shutil.copytree(source, name)) for name in ("a", "b", "c")]
    replace_text(runs[1] / "config.toml", "discount = 0.99", "discount = 0.5")
    report = dqn_tf.report(*runs, embeddings=False)
    labels = [row["variant"] for row in read_table(report, "runs")]
    assert labels == ["fast #1", "fast #2", "fast #1"]
    descriptions = {row["variant"]: row["settings"] for row in read_table(report, "variants")}
    assert ["discount=0.5" in descriptions[label] for label in labels] == [False, True, False]


def test_scores_keep_their_protocol(pong_run, saved_figures):
    records = make_evaluations(10, 20) + make_evaluations(1, 2, protocol="nature")
    edited_run = copy_run(pong_run, "edited", records, seed=1)
    replace_text(edited_run / "config.toml", 'protocol = "noop"', 'protocol = "nature"')
    report = dqn_tf.report(edited_run, copy_run(pong_run, "other", make_evaluations(4), seed=2))

    run_rows = read_table(report, "runs")
    assert [(row["run"], row["protocol"], float(row["best evaluation"])) for row in run_rows] == [
        ("edited", "noop", 20),
        ("edited", "nature", 2),
        ("other", "noop", 4),
    ]
    means = [(row["protocol"], float(row["mean"])) for row in read_table(report, "means")]
    assert means == [("noop", 12), ("nature", 2)]
    curve_protocols = [row["protocol"] for row in read_table(report, "curves")]
    assert curve_protocols == ["noop", "noop", "nature", "nature", "noop"]
    minutes_axes = saved_figures["pong-curves.png"].axes[1]
    series = {tuple(line.get_ydata()): line.get_marker() for line in minutes_axes.lines}
    assert series[10, 20] == series[4,] != series[1, 2]


def train_factory_run(factory):
    return dqn_tf.train(factory, steps=128, settings=NO_EVALUATION, progress=False).run


def make_terminating_env():
    return toy_envs.Constant(terminates=True)


def test_different_factory_environments_are_not_averaged():
    first_run, second_run = map(train_factory_run, [toy_envs.Constant, make_terminating_env])
    runs = [
        copy_run(source, f"seed{seed}", make_evaluations(mean, protocol="greedy"), seed)
        for seed, (source, mean) in enumerate([(first_run, 1), (first_run, 3), (second_run, 50)])
    ]
    report = dqn_tf.report(*runs)
    assert [float(row["mean"]) for row in read_table(report, "means")] == [2, 50]
    assert len(list(Path(report.files).glob("*-curves.png"))) == 2


def test_runs_with_custom_loss_are_not_averaged_with_others():
    source = train_factory_run(toy_envs.Constant)
    runs = [
        copy_run(source, f"seed{seed}", make_evaluations(mean, protocol="greedy"), seed)
        for seed, mean in enumerate([1, 50])
    ]
    replace_text(runs[1] / "run.json", '"goal"', '"custom_components": {"loss": "sarsa"}, "goal"')
    assert [float(row["mean"]) for row in read_table(dqn_tf.report(*runs), "means")] == [1, 50]


def test_factory_runs_without_fingerprint_are_not_averaged():
    source = Path(train_factory_run(toy_envs.Constant))
    description = json.loads((source / "run.json").read_text())
    description["game"].pop("fingerprint", None)
    (source / "run.json").write_text(json.dumps(description))
    runs = [
        copy_run(source, name, make_evaluations(seed, protocol="greedy"), seed)
        for seed, name in enumerate(["a/run", "a-run"])  # which have the same slug
    ]
    report = dqn_tf.report(*runs)
    assert [float(row["mean"]) for row in read_table(report, "means")] == [0, 1]
    assert len(list(Path(report.files).glob("*-curves.png"))) == 2


EPISODE = {"kind": "episode", "score": -21}
WARMUP_INTERVAL = {"kind": "training", "average_max_q": None}
TRAINING_INTERVAL = {"kind": "training", "average_max_q": 0.5}


@pytest.mark.parametrize(
    ("records", "panel_count", "missing_curves"),
    [
        ([WARMUP_INTERVAL], 0, {"Training returns", "Evaluation scores", "Average max-Q"}),
        ([EPISODE, WARMUP_INTERVAL], 2, {"Evaluation scores", "Average max-Q"}),
        ([TRAINING_INTERVAL], 2, {"Training returns", "Evaluation scores"}),
        ([EPISODE, TRAINING_INTERVAL, *make_evaluations(-21)], 4, set()),
    ],
    ids=["nothing", "returns", "max_q", "all"],
)
def test_short_run_has_no_empty_panels(
    pong_run, saved_figures, records, panel_count, missing_curves
):
    html = read_html(dqn_tf.report(copy_run(pong_run, "short", records)))
    panels = [axes for figure in saved_figures.values() for axes in figure.axes]
    for axes in panels:
        # Each of the run's curves has one point, which is visible only with a marker.
        markers = {line.get_marker() for line in axes.lines if len(line.get_xdata()) == 1}
        assert markers
        assert "None" not in markers
    assert len(panels) == panel_count
    for name in ("Training returns", "Evaluation scores", "Average max-Q"):
        is_explained = any(f"{name} {verb} not plotted, because" in html for verb in ("is", "are"))
        assert is_explained == (name in missing_curves)


@pytest.mark.parametrize(
    ("env_id", "expected_figures"),
    [("FrozenLake-v1", {"curves", "tsne", "value"}), ("Terminating-v0", {"curves", "value"})],
)
def test_figures_for_non_atari_environments(env_id, expected_figures):
    run = dqn_tf.train(env_id, steps=3000, settings=NO_EVALUATION, progress=False).run
    report = dqn_tf.report(run)
    figures = {path.stem.rpartition("-")[2] for path in Path(report.files).glob("*.png")}
    assert figures == expected_figures
    assert ("distinct feature vectors" in read_html(report)) == ("tsne" not in figures)


def test_existing_output_is_not_overwritten(pong_run, run_cli):
    run = copy_run(pong_run, "run", [])
    Path("report-1.html").write_text("existing")
    Path("report-2-files").mkdir()
    for name in ("report-1.html", "report-2.html"):
        assert run_cli("report", run, "--out", name).exit_code == 2
    assert json.loads(run_cli("report", run, "--json").stdout)["path"] == "report-3.html"
    assert Path("report-1.html").read_text() == "existing"


@pytest.mark.parametrize(
    ("name", "create_path"), [("out.html", Path.touch), ("out-files", Path.mkdir)]
)
def test_output_created_concurrently_is_not_overwritten(pong_run, monkeypatch, name, create_path):
    run, save_figure = copy_run(pong_run, "run", [EPISODE]), Figure.savefig

    def create_path_and_save(figure, path, **options):
        create_path(Path(name))
        save_figure(figure, path, **options)

    monkeypatch.setattr(Figure, "savefig", create_path_and_save)
    with pytest.raises(dqn_tf.InputError, match=f"{name} already exists"):
        dqn_tf.report(run, out="out.html")
    assert {path.name for path in Path().iterdir()} == {"run", name}
    assert not (list(Path(name).iterdir()) if Path(name).is_dir() else Path(name).read_text())


@pytest.mark.parametrize("failing_function", ["matplotlib.figure.Figure.savefig", "os.fsync"])
def test_write_failure_leaves_no_output(pong_run, monkeypatch, failing_function):
    run = copy_run(pong_run, "run", [EPISODE])

    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(failing_function, raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        dqn_tf.report(run, out="new/directory/out.html")
    assert list(Path().iterdir()) == [run]
