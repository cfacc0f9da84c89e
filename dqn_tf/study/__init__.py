"""Grids of training runs and hyperparameter searches, executed on Ray."""
