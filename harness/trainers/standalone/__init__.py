"""Modules that run in a script's own Python, which may be as old as 3.8 and need not have the harness.

This folder goes on the script's path, so they import each other by their bare names.
"""
