"""Spelling fused statements as C++."""

from dataclasses import dataclass
from pathlib import Path

from harness.compiler.codegen.fusion import Group
from harness.compiler.ir import Block, Call, Loop, View

_HEADERS = [Path(__file__).with_name(f"{name}.h") for name in ("basics", "elementwise", "rows", "products", "random")]
ALIGNMENT = 64


@dataclass(frozen=True)
class Source:
    """Defines `int run(char **blocks)`, whose blocks are the externals and then the scratch memory."""

    text: str
    externals: list[Block]
    scratch_bytes: int


def generate(groups: list[Group]) -> Source:
    spans: dict[Block, tuple[int, int]] = {}
    for position, group in enumerate(groups):
        for block in group.views:
            spans[block] = spans.get(block, (position, position))[0], position
    in_registers = {
        block for block, (first, last) in spans.items() if first == last and _is_local(block, groups[first])
    }
    externals = [block for block in spans if block.external]
    offsets, scratch_bytes = _place({b: span for b, span in spans.items() if not b.external and b not in in_registers})
    addresses = {block: f"blocks[{i}]" for i, block in enumerate(externals)}
    addresses |= {block: f"(blocks[{len(externals)}] + {offset})" for block, offset in offsets.items()}

    functions: dict[str, str] = {}
    calls = []
    for group in groups:
        first = group.statements[0]
        if isinstance(first, Call):
            views = (*first.outs, *first.inputs)
            pointers = (f"(({view.block.c_type} *){addresses[view.block]} + {view.offset})" for view in views)
            calls.append(f"{first.line.format(*pointers)};")
        else:
            blocks = [block for block in group.views if block not in in_registers]
            name = functions.setdefault(_loop_function(group, blocks), f"loop{len(functions)}")
            calls.append(f"{name}({', '.join(f'({block.c_type} *){addresses[block]}' for block in blocks)});")
    lines = [
        *map(Path.read_text, _HEADERS),
        *(f"NOINLINE void {name}{definition}" for definition, name in functions.items()),
        'extern "C" int run(char **blocks) {\nstatus = 0;',
        *calls,
        "return status;\n}\n",
    ]
    return Source("\n".join(lines), externals, scratch_bytes)


def _is_local(block: Block, group: Group) -> bool:
    writers = [statement for statement in group.statements if any(out.block is block for out in statement.outs)]
    only_maps = all(isinstance(writer, Loop) and writer.kind == "map" for writer in writers)
    return not block.external and bool(writers) and only_maps and len(group.views[block]) == 1


def _place(spans: dict[Block, tuple[int, int]]) -> tuple[dict[Block, int], int]:
    """Offsets in the scratch memory, which is reused as blocks fall out of use so that it stays in cache."""
    offsets: dict[Block, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last use
    total = 0
    for block, (first, last) in spans.items():
        size = -(-block.nbytes // ALIGNMENT) * ALIGNMENT
        live = sorted(taken for taken in live if taken[2] >= first)
        start = 0
        for taken_start, taken_end, _ in live:
            if start + size <= taken_start:
                break
            start = taken_end
        live.append((start, start + size, last))
        offsets[block], total = start, max(total, start + size)
    return offsets, total


def _loop_function(group: Group, blocks: list[Block]) -> str:
    """A function's parameters and body. Blocks of the group that are not among `blocks` become variables."""
    loops = [statement for statement in group.statements if isinstance(statement, Loop)]
    variables = {block: f"v{i}" for i, block in enumerate(b for b in group.views if b not in blocks)}
    views = [view for loop in loops for view in (*loop.inputs, loop.out) if view.block not in variables]
    axes = _axes(views, reorder=loops[0].kind != "indexed")

    def element(view: View) -> str:
        if view.block in variables:
            return variables[view.block]
        steps = "".join(f" + i{axis} * {view.strides[axis]}" for axis, _ in axes if view.strides[axis])
        return f"b{blocks.index(view.block)}[{view.offset}{steps}]"

    body = [f"{block.c_type} {name};" for block, name in variables.items()]
    totals: dict[str, View] = {}
    for loop in loops:
        line = loop.line.format(*map(element, loop.inputs), out=element(loop.out))
        if loop.kind == "sum" and axes and loop.out.strides[axes[-1][0]] == 0:
            totals[total := f"total{len(totals)}"] = loop.out
            body.append(f"{total} += {line};")
        elif loop.kind == "indexed":
            body.append(f"{line};")
        else:
            body.append(f"{element(loop.out)} {'+=' if loop.kind == 'sum' else '='} {line};")
    for depth, (axis, size) in enumerate(reversed(axes)):
        body = [f"for (long i{axis} = 0; i{axis} < {size}; i{axis}++) {{", *body, "}"]
        if depth == 0 and loops[0].kind != "indexed":
            body = [
                *(f"{out.block.c_type} {total} = 0;" for total, out in totals.items()),
                "#pragma omp simd" + "".join(f" reduction(+:{total})" for total in totals),
                *body,
                *(f"{element(out)} += {total};" for total, out in totals.items()),
            ]
    parameters = ", ".join(f"{block.c_type} *__restrict b{i}" for i, block in enumerate(blocks))
    return "\n".join([f"({parameters}) {{", *body, "}"])


def _axes(views: list[View], *, reorder: bool) -> list[tuple[int, int]]:
    """Each nested loop's axis and length, outermost first. Axes that every view walks as one are joined."""
    shape = views[0].shape
    order = list(range(len(shape)))
    if reorder:
        order.sort(key=lambda axis: sum(view.strides[axis] == 1 for view in views))
    axes: list[tuple[int, int]] = []
    for axis in order:
        if axes and all(view.strides[axes[-1][0]] == view.strides[axis] * shape[axis] for view in views):
            axes[-1] = axis, axes[-1][1] * shape[axis]
        else:
            axes.append((axis, shape[axis]))
    return axes
