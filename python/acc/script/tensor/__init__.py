"""The stand-in tensors that a script holds, and their gradients."""
