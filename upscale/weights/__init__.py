"""Checkpoints, the manifest that names them, and the hub."""
