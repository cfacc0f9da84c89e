"""Serves a SavedModel over TF Serving's REST and gRPC APIs."""
