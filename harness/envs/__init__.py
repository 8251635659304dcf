"""Gymnasium environments, their native steps, and tasks with known answers."""
