"""Devices, memory, XLA's options, the block under `vmap`, keys and sums. Only this and the kernels know a platform."""
