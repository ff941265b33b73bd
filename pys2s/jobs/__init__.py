"""Translates and scores whole files, with safe output and resuming."""
