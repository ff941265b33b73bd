"""`Seq2Seq.from_modules`: converts a hand-written model, given its layers."""
