"""Watching one call of a torch function, gradients included. All use of torch's private API is in this file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from harness.engine.compiler.ir import Block, Statement, UncompilableError
from harness.engine.compiler.lowering import Lowering
from harness.engine.compiler.rewrites import REWRITES, one_hot

_READS_A_VALUE = "it reads a tensor's value in Python (by `if`, `float()`, `.item()` or NumPy)"
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ESCAPES = {"numpy", "tolist", "__array__", "__repr__", "__format__", "__dlpack__"}


@dataclass(frozen=True)
class Recording:
    statements: list[Statement]
    outputs: list[Tensor]
    """Where the statements leave the function's results."""
    rebuild: Callable[[list[Tensor]], Any]
    """Puts such results back in the shape that the function returned."""
    state: list[Block]
    """What the function changes, such as weights."""


def record(function: Callable[[], Any]) -> Recording:
    """Runs the function once to see its operations, and undoes what it did to tensors."""
    recorder = _Recorder()
    try:
        with _NoEscape(), recorder:
            result = function()
    finally:
        for block, before in recorder.before.items():
            block.memory.copy_(before)
    results, structure = pytree.tree_flatten(() if result is None else result)
    if not all(isinstance(tensor, Tensor) for tensor in results):
        raise UncompilableError("it returns something other than tensors")
    outputs = [torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in results]
    lowering = recorder.lowering
    for tensor, output in zip(results, outputs, strict=True):
        lowering.copy(lowering.view(tensor), lowering.view(output))
    rebuild: Callable[[list[Tensor]], Any] = structure.unflatten
    if result is None or isinstance(result, Tensor):
        rebuild = _sole
    return Recording(lowering.statements, outputs, rebuild, list(recorder.before))


def _sole(outputs: list[Tensor]) -> Tensor | None:
    return outputs[0] if outputs else None


def tensors_in(result: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]


class _NoEscape(TorchFunctionMode):
    """A value that left torch would be recorded as a constant, and be wrong from the second call on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _ESCAPES or (name in ("tensor", "as_tensor", "new_tensor") and _lists_tensors(args)):
            raise UncompilableError(_READS_A_VALUE)
        return (one_hot if name == "one_hot" else func)(*args, **(kwargs or {}))


def _lists_tensors(args: Any) -> bool:
    return any(tensors_in(arg) for arg in args if not isinstance(arg, Tensor))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lowering = Lowering()
        self.before: dict[Block, Tensor] = {}
        self._decomposing: set[Any] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping dynamo would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if name in ("_local_scalar_dense", "equal", "is_nonzero"):
            raise UncompilableError(_READS_A_VALUE)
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
        in_place = name.endswith("_")
        if func.namespace == "aten" and not any(arg.is_out for arg in schema):
            if rule := self.lowering.rule(name.removesuffix("_"), arguments):
                if in_place:
                    self._remember(args[0])
                result = func(*args, **kwargs)
                rule(self.lowering.view(result, fresh=not in_place))
                return result
            if rewrite := REWRITES.get(name.removesuffix("_")):
                with self:
                    return args[0].copy_(rewrite(**arguments)) if in_place else rewrite(**arguments)
        return self._decompose(func, args, kwargs)

    def _remember(self, written: Tensor) -> None:
        block = self.lowering.view(written).block
        if block.external and block not in self.before:
            self.before[block] = block.memory.clone()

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
