"""The parts of peers.py. Only worker processes import PyTorch or touch the GPU."""
