"""The agents that several algorithms share."""
