"""Any program as a variant: its command line, what that starts, and running it."""
