"""Atari and Gymnasium environments, and their preprocessing. Imports no TensorFlow."""
