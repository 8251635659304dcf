"""How each torch operation becomes statements: directly if it is a primitive, and otherwise by a rewrite."""
