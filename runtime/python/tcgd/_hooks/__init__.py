"""The wrappers around PyTorch: modules, backward, optimizers, loss scalers, CUDA graphs and the script."""
