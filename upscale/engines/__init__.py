"""Ways to run a network: the fused CPU engine, torch, and an ONNX export."""
