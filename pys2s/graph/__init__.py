"""The graph of ops that describes a model, and the passes that make it fast. It needs only numpy.

docs/architecture.md follows one decoder step through it.
"""
