"""The parts of acc that need PyTorch."""
