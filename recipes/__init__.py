"""Scripts that make the data which the bundled model was trained on."""
