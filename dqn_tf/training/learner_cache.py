"""Reusing a learner between consecutive invocations of one run, in one process."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ..config.settings import Settings
from ..learning.base import SupportsLearning


@dataclass
class LearnerCache:
    """Holds one run's learner, because tracing and compiling a new one takes seconds.

    The run must have no custom components. A resume still restores the learner from its checkpoint.
    """

    _learner: SupportsLearning | None = None
    _settings: Settings | None = None

    def get_learner(self, settings: Settings) -> SupportsLearning | None:
        """Returns the stored learner, unless a setting other than `steps` has changed."""
        is_valid = self._settings and replace(self._settings, steps=settings.steps) == settings
        return self._learner if is_valid else None

    def store_learner(self, settings: Settings, learner: SupportsLearning) -> None:
        self._settings, self._learner = settings, learner


_active_cache = ContextVar[LearnerCache | None]("active_cache", default=None)


def get_learner_cache() -> LearnerCache:
    """Returns the cache of the enclosing `use_learner_cache`, or else an empty one."""
    return _active_cache.get() or LearnerCache()


@contextmanager
def use_learner_cache(cache: LearnerCache) -> Iterator[None]:
    with _active_cache.set(cache):
        yield
