"""Writing down one call of a torch function as statements, gradients included."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from harness.compiler.ir import Block, Statement, UncompilableError
from harness.compiler.lowering.primitives import Lowering
from harness.compiler.lowering.rewrites import REWRITES, one_hot
from harness.compiler.tracing.tripwire import gradient_tripwire

READS_A_VALUE = "it reads a tensor's value in Python (by `if`, `float()`, `.item()` or NumPy)"
VALUE_READERS = ("_local_scalar_dense", "equal", "is_nonzero")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ESCAPES = {"numpy", "tolist", "__array__", "__repr__", "__format__", "__dlpack__", "__reduce_ex__"}


@dataclass(frozen=True)
class Recording:
    statements: list[Statement]
    outputs: list[Tensor]
    """Where the statements leave the function's results."""
    results: Callable[[], Any]
    """Copies them out, in the form that the function returned."""
    state: list[Tensor]
    """The memory that the function changes, such as weights."""


def record(function: Callable[[], Any], inputs: Sequence[Tensor], on_gradient: Callable[[], Exception]) -> Recording:
    """Runs the function once to see its operations, and undoes what it did to tensors.

    `on_gradient` gives the error to raise if a gradient is ever taken of a compiled result.
    """
    recorder = _Recorder()
    try:
        with _NoEscape(), recorder:
            result = function()
    finally:
        state = [memory for memory, _ in recorder.before.values()]
        while recorder.before:
            memory, before = recorder.before.popitem()[1]
            memory.copy_(before)
    leaves, structure = pytree.tree_flatten(result)
    if not all(leaf is None or isinstance(leaf, Tensor) for leaf in leaves):
        raise UncompilableError("it returns something other than tensors")
    lowering, outputs, makers = recorder.lowering, list[Tensor](), list[Callable[[], Any]]()
    for leaf in leaves:
        if leaf is None or lowering.view(leaf).block.external:
            makers.append(_as_it_is(leaf, inputs))
        else:
            zero = gradient_tripwire(leaf, on_gradient) if leaf.requires_grad else None
            outputs.append(torch.empty(leaf.shape, dtype=leaf.dtype))
            makers.append(_output(outputs[-1], zero))
            lowering.copy(lowering.view(leaf), lowering.view(outputs[-1]))
    if structure.is_leaf():
        return Recording(lowering.statements, outputs, makers[0], state)
    if type(result) is tuple and all(child.is_leaf() for child in structure.children()):
        return Recording(lowering.statements, outputs, lambda: tuple([make() for make in makers]), state)
    return Recording(lowering.statements, outputs, lambda: structure.unflatten(make() for make in makers), state)


def _as_it_is(result: Tensor | None, inputs: Sequence[Tensor]) -> Callable[[], Any]:
    """A view of a tensor that outlives the call goes on following it, as on eager."""
    if result is not None:
        if any(result.untyped_storage().data_ptr() == tensor.data_ptr() for tensor in inputs):
            raise UncompilableError("it returns one of its arguments, or a view of one")
        if result.grad_fn:
            raise UncompilableError("it returns a view of a weight that requires a gradient; detach it")
    return lambda: result


def _output(output: Tensor, tripwire: Tensor | None) -> Callable[[], Any]:
    if tripwire is None:
        values = output.numpy()
        return lambda: torch.from_numpy(values.copy())
    return functools.partial(torch.add if torch.is_grad_enabled() else torch.enable_grad()(torch.add), output, tripwire)


def tensors_in(result: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]


class _NoEscape(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if leaves_torch(func.__name__, args):
            raise UncompilableError(READS_A_VALUE)
        return (one_hot if func.__name__ == "one_hot" else func)(*args, **(kwargs or {}))


def leaves_torch(name: str, args: Any) -> bool:
    """Whether this function reads tensors unseen. Their values would be recorded as constants."""
    return name in _ESCAPES or (name in ("tensor", "as_tensor", "new_tensor", "asarray") and _lists_tensors(args))


def _lists_tensors(args: Any) -> bool:
    return any(tensors_in(arg) for arg in args if not isinstance(arg, Tensor))


is_watched = torch._C._len_torch_dispatch_stack
"""True while something follows torch's operations, as when one compiled function is traced within another."""


class DispatchMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping dynamo would import it, which takes seconds


class _Recorder(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.lowering = Lowering()
        self.before: dict[Block, tuple[Tensor, Tensor]] = {}
        self._decomposing: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if name in VALUE_READERS:
            raise UncompilableError(READS_A_VALUE)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise UncompilableError("it draws random numbers; pass them in as an argument")
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with self:  # such as `reshape`, which is a view or a copy by turns
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if name not in REWRITES and _only_views(func, name):
            return func(*args, **kwargs)
        schema = func._schema.arguments
        arguments = {arg.name: kwargs.get(arg.name, arg.default_value) for arg in schema}
        arguments.update(zip(arguments, args, strict=False))
        in_place = name.endswith("_") and not name.endswith("__")
        name = name.removesuffix("_") if in_place else name
        if func.namespace == "aten" and not any(arg.is_out for arg in schema):
            if rule := self.lowering.rule(name, arguments):
                if in_place:
                    self._remember(args[0])
                result = func(*args, **kwargs)
                rule(self.lowering.view(result, fresh=not in_place))
                return result
            if rewrite := REWRITES.get(name):
                with self:
                    return args[0].copy_(rewrite(**arguments)) if in_place else rewrite(**arguments)
        return self._decompose(func, args, kwargs)

    def _remember(self, written: Tensor) -> None:
        block = self.lowering.view(written).block
        if block.memory is not None and block not in self.before:
            self.before[block] = block.memory, block.memory.clone()

    def _decompose(self, func: Any, args: Any, kwargs: Any) -> Any:
        simpler = func.impl_aten if func.namespace == "prims" else decomposition_table.get(func)
        result = NotImplemented
        if simpler and func not in self._decomposing:
            self._decomposing.add(func)
            with self:
                result = simpler(*args, **kwargs)
            self._decomposing.remove(func)
        if result is NotImplemented:
            raise UncompilableError(f"it uses the operation `{func.overloadpacket.__name__}`")
        return result


def _only_views(func: Any, name: str) -> bool:
    changes_view = torch.Tag.inplace_view in func.tags and not name.startswith(("resize", "set_"))
    return bool(func.is_view and func.namespace == "aten") or changes_view or name == "_unsafe_view"
