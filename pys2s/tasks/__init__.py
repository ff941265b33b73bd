"""The same decoder under other encoders: captions and speech."""
