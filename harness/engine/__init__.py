"""What makes plain torch algorithms fast: compiled updates and numba rollouts."""
