"""Schedules as functions of the absolute step count, so that resuming does not shift them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LinearSchedule:
    """Interpolates linearly from `start` to `end`. Call it with a step count.

    Attributes:
        start: The value at step `delay_steps`.
        end: The value from step `delay_steps + duration_steps` onwards.
        duration_steps: The length of the interpolation.
        delay_steps: The step at which the interpolation begins.
        delay_value: The value before `delay_steps`.
    """

    start: float
    end: float
    duration_steps: int
    delay_steps: int = 0
    delay_value: float = 1.0

    def __call__(self, step_count: int) -> float:
        elapsed_steps = step_count - self.delay_steps
        if elapsed_steps < 0:
            return self.delay_value
        if elapsed_steps >= self.duration_steps:
            return self.end
        return self.start + (self.end - self.start) * elapsed_steps / self.duration_steps


def get_next_multiple(step_count: int, period: int) -> int:
    """Returns the smallest multiple of `period` that is greater than `step_count`."""
    return (step_count // period + 1) * period
