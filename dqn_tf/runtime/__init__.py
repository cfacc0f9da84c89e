"""The TensorFlow import, device setup, signals and terminal output."""
