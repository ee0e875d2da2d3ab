"""What single rules need from PyTorch, beyond the tensors that every rule sees."""
