"""What the commands and `run_experiment` print."""
