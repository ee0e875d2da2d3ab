"""What is remembered of the autograd graph, of CUDA graphs, and of NaN outside modules."""
