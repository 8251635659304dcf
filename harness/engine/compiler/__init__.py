"""Turns one call of a torch function into one C++ function, for networks so small that torch's overhead dominates.

`recording` watches the call and, by the rules of `lowering`, writes each operation down as a statement of `ir`.
`fusion` merges the loops, `codegen` spells them in C++ and `builds` compiles and caches the result.
"""
