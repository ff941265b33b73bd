"""Runs a model's graph natively: buffers, lowering to kernels, batching, and worker threads."""
