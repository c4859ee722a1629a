"""Our graph on a CUDA GPU, through one Triton kernel."""
