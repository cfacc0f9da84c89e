"""Trained agents: loading, scoring and recording them."""
