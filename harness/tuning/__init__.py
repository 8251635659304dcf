"""Optuna studies, in which a candidate is a set of ordinary trials."""
