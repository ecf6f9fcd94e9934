"""Accelerate and Transformers: what a script asks of them becomes acc's options."""
