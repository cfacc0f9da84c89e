"""`dqn_tf.report`: selects the report's sections, and writes its output atomically."""

import itertools
import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib

from ..errors import InputError
from ..filesystem import (
    make_exists_error,
    make_temporary_path,
    validate_output_path,
    write_atomically,
)
from ..runtime.console import log_to_stderr
from ..runtime.notebook import HtmlSummary
from . import figures, tables
from .aggregates import (
    ScoreSample,
    collect_samples,
    estimate_performance_profile,
    select_thresholds,
)
from .embeddings import MAX_TRACE_STEPS, MIN_EMBEDDING_POINTS, trace_policy
from .learning_curves import RunHistory, load_histories
from .page import Page, encode_data_url

logger = logging.getLogger(__name__)

_MAX_TRACED_ENVS = 3  # Each takes seconds, and adds megabytes to the page.


@dataclass(frozen=True)
class Report(HtmlSummary):
    """The output of `report`.

    Attributes:
        path: The path of the self-contained HTML page.
        files: The path of the directory with the figures as PNG and the tables as CSV.
    """

    path: str
    files: str


def report(
    *sources: str | Path,
    out: str | Path | None = None,
    allow_import: Collection[str] = (),
    embeddings: bool = True,
    progress: bool = True,
) -> Report:
    """Writes an HTML report that compares runs with each other and with published scores.

    Scores are aggregated only within one environment, variant and evaluation protocol. The runs
    may still be training. Nothing is overwritten, and a failure leaves no output.

    Args:
        *sources: Run directories and study directories.
        out: The path of the page, ending in `.html`. For `NAME.html`, the figures and tables are
            written to `NAME-files`. The default is the first unused `report-N.html`.
        allow_import: Modules that may be imported to create a run's environment or layers.
        embeddings: Whether to add the t-SNE and value plots, which load each policy and run it.
            Without them, the report needs neither TensorFlow nor an environment.
        progress: Whether to print each stage on stderr.

    Returns:
        The paths of the page and of its directory of files.

    Raises:
        InputError: `sources` contains no run or an unreadable one, or an output path is in use
            or not writable.
        OSError: Writing failed, for example because the disk is full.
    """
    html_path = validate_output_path(_find_unused_path() if out is None else out, (".html",))
    files_path = _get_files_path(html_path)
    if files_path.exists(follow_symlinks=False):
        raise make_exists_error(files_path)
    runs = load_histories(sources)
    with log_to_stderr(progress), make_temporary_path(files_path) as temporary_directory:
        temporary_directory.mkdir()
        page = Page(temporary_directory)
        # Otherwise Matplotlib parses dollar signs in a run's name as mathematics.
        with matplotlib.rc_context({"text.parse_math": False}):
            _add_sections(page, runs, allow_import, _MAX_TRACED_ENVS if embeddings else 0)
        _publish_output(page.render_html(), temporary_directory, html_path)
    return Report(str(html_path), str(files_path))


def _get_files_path(html_path: Path) -> Path:
    return html_path.with_name(f"{html_path.stem}-files")


def _find_unused_path() -> Path:
    candidates = (Path(f"report-{number}.html") for number in itertools.count(1))
    return next(
        path
        for path in candidates
        if not any(used.exists(follow_symlinks=False) for used in (path, _get_files_path(path)))
    )


def _publish_output(html: str, temporary_directory: Path, html_path: Path) -> None:
    """Creates both the page and its directory of files, or neither."""
    files_path = _get_files_path(html_path)
    try:
        files_path.mkdir()  # Unlike a rename, this fails if an empty directory exists.
    except FileExistsError as error:
        raise make_exists_error(files_path) from error
    try:
        for path in list(temporary_directory.iterdir()):
            path.rename(files_path / path.name)
        with write_atomically(html_path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")
    except BaseException:
        shutil.rmtree(files_path, ignore_errors=True)
        raise


def _add_sections(
    page: Page, runs: Sequence[RunHistory], allow_import: Collection[str], traced_env_count: int
) -> None:
    page.add_table("runs", tables.build_runs_table(runs), heading="Runs")
    for run in runs:
        for protocol, final in run.final_evaluations.items():
            for warning in final.get_warnings():
                page.add_warning(f"{run.directory.path}, {protocol} protocol: {warning}")
    page.add_table("variants", tables.build_variants_table(runs), heading="Variants")
    page.save_table("curves", tables.build_curves_table(runs))
    if len(runs) > 1:
        logger.info("Comparing %d runs.", len(runs))
        _add_comparison(page, runs)
    runs_by_env = defaultdict(list)
    for run in runs:
        runs_by_env[run.env_label].append(run)
    for index, (env_label, env_runs) in enumerate(runs_by_env.items()):
        logger.info("Plotting %s (%d of %d).", env_label, index + 1, len(runs_by_env))
        file_stem = page.reserve_file_stem(env_label)
        _add_learning_curves(page, file_stem, env_runs)
        if index < traced_env_count:
            _add_embedding_figures(page, file_stem, _select_best_run(env_runs), allow_import)


def _add_comparison(page: Page, runs: Sequence[RunHistory]) -> None:
    means = tables.build_means_table(runs)
    text = (
        "The mean of each seed's final evaluation, or of its latest while it trains. The mean of"
        " each seed's best is biased upwards."
    )
    normalized_means = [row for row in means if row["% of human"] is not None]
    if not normalized_means:
        means = [{key: value for key, value in row.items() if key != "% of human"} for row in means]
    page.add_table("means", means, heading="Means over seeds", text=text)
    _add_aggregates(page, collect_samples(runs))
    if normalized_means:
        figure = figures.plot_normalized_scores(normalized_means)
        text = "Each score is normalised by the human and random scores of its protocol."
        page.add_figure("normalized", figure, heading="Human-normalised scores", text=text)
    text = (
        "Both use a run's best evaluation. The paper reports the best of three learning rates,"
        " without an episode time limit."
    )
    page.add_table("ablation", tables.build_ablation_table(runs, means), "Ablation", text)


def _add_aggregates(page: Page, samples: Sequence[ScoreSample]) -> None:
    samples_by_unit = defaultdict(list)
    for sample in samples:
        samples_by_unit[sample.unit].append(sample)
    text = (
        "The interquartile mean omits the lowest and the highest quarter of the final evaluations."
        " Its interval resamples the seeds within each environment, so it needs two seeds of each,"
        " and is too narrow with fewer than about five. Every run has the same weight."
    )
    page.add_table("aggregates", tables.build_aggregates_table(samples), "Aggregates", text)
    rows = []
    for unit, unit_samples in samples_by_unit.items():
        thresholds = select_thresholds(unit_samples)
        if thresholds[0] == thresholds[-1]:  # Every score is the same.
            continue
        profiles = [(s, estimate_performance_profile(s.strata, thresholds)) for s in unit_samples]
        page.add_figure(
            f"{page.reserve_file_stem(unit)}-profile",
            figures.plot_performance_profiles(thresholds, profiles),
            text="Performance profiles, with pointwise 95% bands. A higher curve is better.",
        )
        for sample, estimate in profiles:
            rows += tables.build_profile_table(sample, thresholds, estimate)
    page.save_table("profiles", rows)


def _add_learning_curves(page: Page, file_stem: str, runs: Sequence[RunHistory]) -> None:
    heading = runs[0].env_label
    if figure := figures.plot_learning_curves(runs):
        text = "Each solid line is one run."
        if runs[0].directory.spec.kind == "atari":
            text += " Any dashed curves are other libraries' results."
        page.add_figure(f"{file_stem}-curves", figure, heading=heading, text=text)
    else:
        page.add_text("There are no learning curves to plot yet.", heading)
    if not any(len(run.training_curve) for run in runs):
        page.add_text("Training returns are not plotted, because no training episode has ended.")
    if not any(run.evaluation_curves for run in runs):
        page.add_text("Evaluation scores are not plotted, because no evaluation has been logged.")
    if not any(len(run.max_q_curve) for run in runs):
        page.add_text(
            "Average max-Q is not plotted, because it has not been logged. It is measured every"
            " metrics.every_steps steps, after replay.warmup_steps."
        )


def _select_best_run(runs: Sequence[RunHistory]) -> RunHistory:
    """Returns the run with the best score under the protocol that the most runs have."""
    counts = Counter(protocol for run in runs for protocol in run.evaluation_curves)
    if not counts:
        return runs[0]
    ((protocol, _),) = counts.most_common(1)
    candidates = [run for run in runs if protocol in run.evaluation_curves]
    return max(candidates, key=lambda run: run.best_scores[protocol])


def _add_embedding_figures(
    page: Page, file_stem: str, run: RunHistory, allow_import: Collection[str]
) -> None:
    run_path = run.directory.path
    logger.info(
        "Running %s for the t-SNE and value plots. `embeddings=False` skips them.", run_path
    )
    try:
        trace = trace_policy(run.directory, allow_import)
    except InputError as error:
        page.add_text(f"The t-SNE and value plots of {run_path} are omitted. {error}")
        return
    values = trace.max_q_values.tolist()

    if embedding := trace.embedding:
        figure, positions = figures.plot_embedding(trace, embedding)
        steps, frames = embedding.steps.tolist(), trace.png_frames
        points = [
            (x, y, f"Value {values[step]:.3f}", encode_data_url(frames[step]) if frames else "")
            for (x, y), step in zip(positions, steps, strict=True)
        ]
        text = f"A t-SNE of the last hidden layer of {run_path}, on observations from its episodes."
        page.add_figure(f"{file_stem}-tsne", figure, text=text, points=points)
        rows = zip(embedding.points.tolist(), steps, strict=True)
        table = [{"x": x, "y": y, "value": values[step]} for (x, y), step in rows]
        page.save_table(f"{file_stem}-tsne", table)
    else:
        page.add_text(
            f"The t-SNE of {run_path} is omitted, because its episodes gave fewer than"
            f" {MIN_EMBEDDING_POINTS} distinct feature vectors."
        )

    text = f"The value at each step of one episode, for up to {MAX_TRACE_STEPS:,} steps."
    page.add_figure(f"{file_stem}-value", figures.plot_episode_values(trace), text=text)
    episode_values = enumerate(values[: trace.first_episode_length])
    table = [{"step": step, "value": value} for step, value in episode_values]
    page.save_table(f"{file_stem}-value", table)
