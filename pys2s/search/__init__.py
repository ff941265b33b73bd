"""The search's options in native form, and the search over anyone's PyTorch model."""
