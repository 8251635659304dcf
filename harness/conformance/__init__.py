"""Checks that any algorithm should pass, ours and yours alike."""
