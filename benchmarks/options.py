"""Measures the effect of some settings on training speed: python benchmarks/options.py"""

from concurrent.futures import ThreadPoolExecutor

import click
from compare_baselines import measure_steps_per_second, print_comparison

# Eviction starts only when the buffer is full.
_BASE_SETTINGS = {"replay.capacity": 2_000, "replay.sampling": "uniform"}
# Each case's settings, and its number of concurrent runs.
CASES: dict[str, tuple[dict[str, object], int]] = {
    "uniform sampling": ({}, 1),
    "prioritised sampling": ({"replay.sampling": "prioritized"}, 1),
    "diversity eviction": ({"replay.retention": "diverse"}, 1),
    "two one-core runs": ({"compute.cores": 1}, 2),
}


@click.command(help=__doc__)
@click.option("--game", default="pong", show_default=True)
@click.option("--preset", default="fast", show_default=True)
@click.option("--seconds", default=10.0, show_default=True, help="Duration of one measurement.")
@click.option("--repeats", default=3, show_default=True, help="Measurements of each case.")
def main(game: str, preset: str, seconds: float, repeats: int) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in CASES}
    with ThreadPoolExecutor() as executor:
        for _ in range(repeats):
            for name, (settings, run_count) in CASES.items():
                options = {"preset": preset, "settings": _BASE_SETTINGS | settings}
                futures = [
                    executor.submit(measure_steps_per_second, "dqn_tf", options, game, seconds)
                    for _ in range(run_count)
                ]
                speeds[name].append(sum(future.result() for future in futures))
    print_comparison(speeds, "uniform sampling")


if __name__ == "__main__":
    main()
