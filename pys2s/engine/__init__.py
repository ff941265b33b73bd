"""Runs a model natively: op lists, the buffers they are bound to, batching, and the back ends."""
