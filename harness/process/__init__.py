"""Process groups, child processes, heartbeats and locks."""
