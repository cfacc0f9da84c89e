"""Estimates of a job's CPU time."""

from .study_file import Job

# Approximate, measured on one AMD Zen 2 core in float32, with the other core busy.
_SECONDS_PER_IMAGE_STEP, _SECONDS_PER_OTHER_STEP = 9e-4, 8e-5
_SECONDS_PER_SAMPLE = {"nips": 6e-4, "linear": 1.5e-4, "dense": 5e-6, "table": 6e-6}
_NATURE_CNN_SECONDS_PER_SAMPLE = 1.4e-3


def estimate_core_seconds(job: Job) -> float:
    """Returns the CPU time of training from step 0, excluding evaluations."""
    settings, learner = job.config.settings, job.config.settings.learner
    samples_per_step = learner.batch_size * learner.update_multiplier / learner.steps_per_update
    sample_seconds = _SECONDS_PER_SAMPLE.get(settings.network.kind, _NATURE_CNN_SECONDS_PER_SAMPLE)
    if settings.network.kind == "nature" and settings.network.filters:
        # The middle convolutions scale with the width's square, and the other layers linearly.
        sample_seconds *= (settings.network.filters[1] / 64) ** 1.5
    step_seconds = (
        _SECONDS_PER_IMAGE_STEP if job.config.spec.has_pixels else _SECONDS_PER_OTHER_STEP
    )
    return settings.steps * (step_seconds + samples_per_step * sample_seconds)
