"""Scores, statistics, tables and figures, from stored records alone."""
