"""The device layer: what the CPU and CUDA each provide to run native ops."""
