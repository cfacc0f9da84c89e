"""Evaluation episodes, reference scores and rendering."""
