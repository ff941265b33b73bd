"""`beam_search` and `sample`: our search around a step function in anyone's PyTorch model."""
