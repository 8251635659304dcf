"""Collecting experience: policies, the collector that plays them, and its native loop."""
