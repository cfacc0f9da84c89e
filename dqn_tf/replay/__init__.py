"""Experience replay: compressed frames, n-step transitions, sampling and eviction."""
