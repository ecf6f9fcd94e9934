"""Where acc takes over from PyTorch and from the libraries built on it."""
