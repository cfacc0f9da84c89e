"""The arguments, workload constants and timing loop that all training scripts share."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

OPTIONS: dict[str, Any] = json.loads(sys.argv[1])
EPSILON = 0.1
WARMUP_STEPS = 2_000
REPLAY_CAPACITY = 20_000  # The baselines' uncompressed buffers must fit in memory.
_UNTIMED_SECONDS = 3


def print_steps_per_second(run_iteration: Callable[[], int]) -> None:
    """Times `run_iteration`, which trains briefly and returns the cumulative step count."""

    def train_for(seconds: float) -> tuple[int, float]:
        deadline = time.perf_counter() + seconds
        while True:
            step_count = run_iteration()
            if (now := time.perf_counter()) >= deadline:
                return step_count, now

    # The replay warm-up, tracing and compilation are not timed.
    while run_iteration() < WARMUP_STEPS + 512:
        pass
    start_step, start_time = train_for(_UNTIMED_SECONDS)
    end_step, end_time = train_for(OPTIONS["seconds"])
    print((end_step - start_step) / (end_time - start_time))
