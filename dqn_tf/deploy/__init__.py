"""Deployment of a policy: SavedModel and Keras export, and TFLite conversion."""
