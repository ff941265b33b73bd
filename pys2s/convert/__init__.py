"""Imports other toolkits' models, one module for each."""
