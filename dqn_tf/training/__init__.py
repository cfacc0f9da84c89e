"""The training loop, and the only code that builds components from `Settings`."""
