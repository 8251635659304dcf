"""Normalized scores, their aggregates and intervals, and tests of their differences."""
