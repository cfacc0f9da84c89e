"""Typed settings, presets and evaluation protocols."""
