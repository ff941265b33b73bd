"""`Seq2Seq.from_modules`: takes over a hand-written model's parts."""
