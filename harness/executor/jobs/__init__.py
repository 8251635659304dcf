"""What a job's process does: a trial, or the measurement of a random policy."""
