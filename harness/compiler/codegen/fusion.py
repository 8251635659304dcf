"""Merging loops, so that a chain of elementwise operations passes through memory once."""

from dataclasses import dataclass, field

from harness.compiler.codegen.epilogues import with_epilogues
from harness.compiler.ir import Block, Loop, Statement, View


@dataclass
class Group:
    """Statements that become one C++ function: one call, one indexed loop, or any number of other loops."""

    statements: list[Statement] = field(default_factory=list)
    views: dict[Block, set[View]] = field(default_factory=dict)
    written: set[Block] = field(default_factory=set)

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)
        self.written.update(view.block for view in statement.outs)
        for view in (*statement.outs, *statement.inputs):
            self.views.setdefault(view.block, set()).add(view)

    def clashes(self, statement: Statement) -> list[View]:
        """The statement's views that order it after this group: one of the two writes what the other uses."""
        reads = [view for view in statement.inputs if view.block in self.written]
        return reads + [view for view in statement.outs if view.block in self.views]

    def precedes(self, later: "Group") -> bool:
        """Whether one of the two writes what the other uses."""
        return not (self.written.isdisjoint(later.views) and later.written.isdisjoint(self.views))

    def accepts(self, statement: Statement) -> bool:
        """Whether each element of the statement needs only the same element of the group."""
        first = self.statements[0]
        if not (_fusable(first) and _fusable(statement)) or first.outs[0].shape != statement.outs[0].shape:
            return False
        # A stride of 0 on a written view marks a sum, which is whole only when its loop has ended.
        return all(self.views[view.block] == {view} and 0 not in view.strides for view in self.clashes(statement))


def _fusable(statement: Statement) -> bool:
    return isinstance(statement, Loop) and statement.kind != "indexed"


def fuse(statements: list[Statement]) -> list[Group]:
    """Drops what is never used, and moves each statement up to the last group that it must follow, or into it."""
    groups: list[Group] = []
    for statement in with_epilogues(_needed(statements)):
        last = _last_to_follow(groups, statement)
        if last < 0 or not groups[last].accepts(statement):
            last += 1
            groups.insert(last, Group())
        groups[last].add(statement)
    return _sunk(groups)


def _last_to_follow(groups: list[Group], statement: Statement) -> int:
    """The place of the last group that clashes with it, or -1. An unrolled sequence has thousands to look at."""
    read, written = ({view.block for view in views} for views in (statement.inputs, statement.outs))
    for place in reversed(range(len(groups))):
        if not (read.isdisjoint(groups[place].written) and groups[place].views.keys().isdisjoint(written)):
            return place
    return -1


def _sunk(groups: list[Group]) -> list[Group]:
    """Moves each group down into the first that must follow it, where that accepts it, and so saves a pass."""
    sunk: list[Group] = []
    for group in reversed(groups):
        first = next((i for i, later in enumerate(sunk) if group.precedes(later)), None)
        if first is not None and all(map(group.accepts, sunk[first].statements)):
            for statement in sunk[first].statements:
                group.add(statement)
            sunk[first] = group
        else:
            sunk.insert(0, group)
    return sunk


def _needed(statements: list[Statement]) -> list[Statement]:
    read: set[Block] = set()
    needed = []
    for statement in reversed(statements):
        if not statement.outs or any(view.block.external or view.block in read for view in statement.outs):
            read.update(view.block for view in statement.inputs)
            needed.append(statement)
    return needed[::-1]
