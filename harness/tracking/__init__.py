"""The MLflow mirror of a results folder."""
