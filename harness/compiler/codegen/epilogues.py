"""Folding into a matrix product what next happens to its result, so that the result is stored only once."""

import math
from collections import defaultdict
from dataclasses import replace

from harness.compiler.ir import Block, Loop, Product, Statement, View


def with_epilogues(statements: list[Statement]) -> list[Statement]:
    """A product takes over its bias and ReLU, or the gradient of a ReLU, or its copy into a flat gradient."""
    uses: dict[Block, list[int]] = defaultdict(list)
    for position, statement in enumerate(statements):
        for block in {view.block for view in (*statement.outs, *statement.inputs)}:
            uses[block].append(position)
    kept = dict(enumerate(statements))
    for position, product in enumerate(statements):
        while isinstance(product, Product) and not product.out.block.external:
            later = [use for use in uses[product.out.block] if use > position and use in kept]
            loop = kept[later[0]] if later else None
            # Nothing else may need the values that would no longer be stored.
            if not (isinstance(loop, Loop) and (len(later) == 1 or loop.out == product.out)):
                break
            passed = {use for view in (loop.out, *loop.inputs) for use in uses[view.block] if position < use < later[0]}
            folded = _folded(product, loop)
            if (
                not folded
                or not _is_apart(folded)
                or any(_must_follow(loop, kept[use]) for use in passed & kept.keys())
            ):
                break
            kept[position] = product = folded
            del kept[later[0]]
    return list(kept.values())


def _folded(product: Product, loop: Loop) -> Product | None:
    """Returns the product that also does the loop's work, if there is one."""
    out = product.out
    if loop.out.block.external or not (_is_contiguous(out) and _is_contiguous(loop.out)):
        return None
    reads = [view for view in loop.inputs if view.block is out.block]
    if len(reads) != 1:  # the result will not be stored, so it can be no other operand
        return None
    if loop.operation == "copy" and _is_contiguous(reads[0]) and _extent(reads[0]) == _extent(out):
        return replace(product, out=replace(out, block=loop.out.block, offset=loop.out.offset))
    if not product.takes_epilogue or reads != [out]:
        return None
    others = [view for view in loop.inputs if view != out]
    match product.epilogue, loop.operation, others:
        case None, "add", [bias] if bias.strides == (0, 1):
            return replace(product, out=loop.out, epilogue="Bias", operand=bias)
        case "Bias", "relu", []:
            return replace(product, out=loop.out, epilogue="BiasRelu")
        case None, "relu_backward", [activation] if activation == loop.inputs[0] and _is_contiguous(activation):
            return replace(product, out=loop.out, epilogue="ReluBackward", operand=activation)
    return None


def _is_contiguous(view: View) -> bool:
    expected = (math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
    return all(size == 1 or a == b for size, a, b in zip(view.shape, view.strides, expected, strict=True))


def _is_apart(product: Product) -> bool:
    return all(view.block is not product.out.block for view in product.inputs)


def _must_follow(loop: Loop, earlier: Statement) -> bool:
    """Whether one of the two writes what the other uses. Only maps and products keep within their views."""
    is_exact = isinstance(earlier, Product) or (isinstance(earlier, Loop) and earlier.kind == "map")
    pairs = [(loop.out, view) for view in (*earlier.outs, *earlier.inputs)]
    pairs += [(view, out) for view in loop.inputs for out in earlier.outs]
    return any(one.block is other.block and (not is_exact or _overlap(one, other)) for one, other in pairs)


def _overlap(one: View, other: View) -> bool:
    (start, end), (other_start, other_end) = _extent(one), _extent(other)
    return start < other_end and other_start < end


def _extent(view: View) -> tuple[int, int]:
    """The offsets of the view's first element in memory, and of the one after its last."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    return view.offset + sum(min(one, 0) for one in reaches), view.offset + sum(max(one, 0) for one in reaches) + 1
