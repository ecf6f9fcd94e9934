"""Keeps a model out of the script's own memory."""
