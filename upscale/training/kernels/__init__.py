"""A convolution's forward and backward pass for training, as products of 16-bit integers.

x86 multiplies pairs of them faster than it multiplies floats. Each patch is scaled to 13 bits by
its own largest number, which is finer than bf16, and no 32-bit sum can overflow.
Maps are N×H×W×C fp32, and vectors run along the channels.
"""
