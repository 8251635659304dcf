"""The formulas and networks that algorithms are made of."""
