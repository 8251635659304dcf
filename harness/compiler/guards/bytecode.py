"""The names that each line of a function uses. What is not recognised in a Python version counts as a wider use."""

import dis
import functools
from collections import defaultdict
from types import CodeType
from typing import Any, Literal, NamedTuple

WHOLE = object()
"""In place of a key: the value may be used in any way."""
_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"}
_GLOBAL = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}


class Use(NamedTuple):
    kind: Literal["global", "closure", "attribute", "import", "pattern"]
    name: str
    key: Any
    """The constant by which the value is at once indexed, as in `settings["beta"]`, or else `WHOLE`."""
    is_write: bool
    owner: str | None = None
    """For an attribute, the variable that it is taken of, if that is plain."""
    owner_is_global: bool = False


@functools.cache
def uses_by_line(code: CodeType, filename: str) -> dict[int | None, list[Use]]:
    """The file's name is an argument because code objects compare equal without it."""
    instructions = list(dis.get_instructions(code))
    lines = [instruction.positions and instruction.positions.lineno for instruction in instructions]
    assigned: dict[int | None, set[Any]] = defaultdict(set)
    for instruction, line in zip(instructions, lines, strict=True):
        if instruction.opname.startswith(("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL")):
            assigned[line].update(_variables(instruction))
    uses: dict[int | None, list[Use]] = defaultdict(list)
    for position, (instruction, line) in enumerate(zip(instructions, lines, strict=True)):
        operation, name, before = instruction.opname, instruction.argval, instructions[position - 1]
        key, is_write = _key(instructions[position + 1 : position + 3]), operation.startswith(("STORE", "DELETE"))
        if operation in _ATTRIBUTE:
            owner = None
            is_plain = not instruction.is_jump_target and operation != "LOAD_SUPER_ATTR"
            if is_plain and before.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
                owner = _variables(before)[-1]
            if (before.argval, name) != ("autograd", "grad"):  # which is not a tensor's `grad`
                owner = None if owner in assigned[line] else owner
                uses[line].append(Use("attribute", name, key, is_write, owner, before.opname == "LOAD_GLOBAL"))
        elif operation in _GLOBAL:
            uses[line].append(Use("global", name, key, is_write))
        elif operation.endswith("DEREF") and name in code.co_freevars:
            uses[line].append(Use("closure", name, key, is_write))
        elif operation == "IMPORT_NAME":
            uses[line].append(Use("import", name, WHOLE, is_write))
        elif operation == "MATCH_CLASS":
            uses[line].append(Use("pattern", "", WHOLE, is_write))
    return dict(uses)


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction may name two."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _key(following: list[dis.Instruction]) -> Any:
    match following:
        case [constant, index] if constant.opname == "LOAD_CONST" and isinstance(constant.argval, str):
            if index.opname == "BINARY_SUBSCR" or (index.opname, index.argrepr) == ("BINARY_OP", "[]"):
                return constant.argval
    return WHOLE
