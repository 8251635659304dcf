"""Folders of logs, in which each run has a folder of its own."""
