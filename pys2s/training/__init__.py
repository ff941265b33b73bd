"""What every task trains with: the fused layers, the optimiser, the loop and checkpoints."""
