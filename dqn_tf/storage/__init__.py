"""Run directories and their file formats. Nothing here uses TensorFlow or pickle."""
