"""The train step, its losses and optimisers, and the Q-table."""
