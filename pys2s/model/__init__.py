"""The configuration of a model and the folder that holds it."""
