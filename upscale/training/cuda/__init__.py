"""What makes training quick on a CUDA GPU: fused layers, and whole steps that are replayed."""
