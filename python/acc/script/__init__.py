"""Runs a PyTorch script on the ranks. docs/scripts.md explains how."""
