"""Training on text, and the other kinds of model: captions, speech and phrase-based."""
