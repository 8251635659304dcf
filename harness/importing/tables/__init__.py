"""Single files that hold the results of several runs."""
