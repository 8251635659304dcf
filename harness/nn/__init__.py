"""Networks, distributions, target networks and optimisers."""
