"""Finds the trials that are missing and runs them in parallel processes."""
