"""A script for torchrun sees a world of one. Its wrappers only choose acc's strategy."""
