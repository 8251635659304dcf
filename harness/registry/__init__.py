"""Descriptions of what to run: configs, experiments, trials and their keys."""
