"""PyTorch keeps the tape, and the compiler differentiates what lies between the script's hooks."""
