"""Turns one call of a torch function into one C++ function, for networks so small that torch's overhead dominates.

First the call runs eagerly. `effects` watches what it does to tensors, and `reads` which Python state it uses, by the
names in its `bytecode` and the objects that are `reachable` by those. Each becomes one of the `guards`.

Then `recording` watches it again and, by the rules of `lowering`, writes each operation down as a statement of `ir`.
`fusion` merges the loops, `codegen` spells them in C++ and `builds` compiles and caches the result. A `compilation`
holds that `executable` with its guards, and compares it with eager.
"""
