"""Keras Q-networks: torsos, heads, layers and their serialisation."""
