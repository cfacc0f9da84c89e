"""Inference backends. Each imports its runtime on first use."""
