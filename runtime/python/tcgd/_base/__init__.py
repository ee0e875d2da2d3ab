"""Wrapping PyTorch's functions without disturbing the program, and reading tensors."""
