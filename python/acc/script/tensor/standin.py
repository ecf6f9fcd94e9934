"""The tensor that a script holds in place of one that lives on the ranks."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from acc.script.graph.nodes import Meta, Node, Role, given
from acc.script.session import SESSION
from acc.script.tensor.cells import Cell, Variable
from acc.script.tensor.printing import gradient_function, with_gradient_function

_make_wrapper = torch.Tensor._make_wrapper_subclass
_CPU = torch.device("cpu")


class StandIn(torch.Tensor):
    """Has a shape and a type. Ops on it are recorded, and reading it runs them.

    To PyTorch's own autograd it never requires a gradient.
    """

    cell: Cell
    meta: Meta
    intercept: ClassVar[Callable[..., Any]]
    record: ClassVar[Callable[..., Any]]
    before_read: ClassVar[Callable[[], None]]
    """These three are set by lifecycle.py, since they in turn make stand-ins."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return StandIn.intercept(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return StandIn.record(func, args, kwargs or {})

    # Models ask for these all the time, and PyTorch's way to them takes ten times as long.
    shape = property(lambda self: self.meta.shape)
    dtype = property(lambda self: self.meta.dtype)
    ndim = property(lambda self: len(self.meta.shape))
    device = _CPU
    is_sparse = False

    def size(self, dim: int | None = None) -> Any:
        return self.meta.shape if dim is None else self.meta.shape[dim]

    def dim(self) -> int:
        return len(self.meta.shape)

    def is_complex(self) -> bool:
        return False

    @property
    def variable(self) -> Variable:
        self.cell.variable = self.cell.variable or Variable()
        return self.cell.variable

    @property
    def requires_grad(self) -> bool:
        return self.cell.is_trained or self.cell.current().differentiable

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and not self.meta.dtype.is_floating_point:
            raise RuntimeError("only Tensors of floating point dtype can require gradients")
        if self.is_leaf:
            self.variable.requires_grad = wanted
        elif not wanted:
            raise RuntimeError("you can only change requires_grad flags of leaf variables")

    def requires_grad_(self, requires_grad: bool = True) -> "StandIn":
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:  # type: ignore[override]
        return not self.cell.current().differentiable

    @property
    def grad_fn(self) -> Any:  # type: ignore[override]
        return None if self.is_leaf else gradient_function(self.cell.current().origin)

    @property
    def grad(self) -> torch.Tensor | None:
        return self.cell.variable.grad if self.cell.variable else None

    @grad.setter
    def grad(self, gradient: torch.Tensor | None) -> None:
        if gradient is not None and gradient.shape != self.meta.shape:
            raise RuntimeError(f"a gradient of shape {gradient.shape} does not fit {self.shape}")
        self.variable.grad = gradient

    @property
    def data(self) -> torch.Tensor:
        return wrap_cell(self.cell.alias(), self.meta)

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        """Views of the old data keep it, as in PyTorch."""
        old = self.cell
        if not isinstance(other, StandIn):
            with torch._C.DisableTorchFunction():
                other = wrap(given(other.detach().to(_CPU, copy=True)))
        if other.cell is old:
            return
        other.take_role(old.root.role)
        other.cell.root.node.name = old.root.node.name
        self.cell = other.cell.alias()
        self.cell.variable, old.variable = old.variable, None
        if other.meta is not self.meta:
            self.meta = other.meta
            torch._C._swap_tensor_impl(self, _shell(other.meta))

    def detach(self) -> torch.Tensor:
        return self.data

    def detach_(self) -> "StandIn":
        self.cell = self.cell.alias()
        return self

    def take_role(self, role: Role) -> None:
        """Unless it has one, or is only a part of its root."""
        root = self.cell.root
        if root.role is Role.VALUE and root.meta.count == self.meta.count:
            root.role = role
            if root.node.host is not None and root.node.remote is None:
                root.node.role = role

    def read(self) -> torch.Tensor:
        """The elements, which are not to be changed."""
        with SESSION.engine.lock, torch._C.DisableTorchFunction():
            if self.cell.root.node.pending:
                StandIn.before_read()
                SESSION.engine.compute(self.cell)
            return self.cell.on_host()

    def copied(self) -> torch.Tensor:
        """An ordinary tensor with the same elements."""
        with torch._C.DisableTorchFunction():
            return self.read().clone()

    def item(self) -> Any:
        return self.read().item()

    def tolist(self) -> Any:
        return self.read().tolist()

    def __bool__(self) -> bool:
        return bool(self.read())

    def __float__(self) -> float:
        return float(self.read())

    def __int__(self) -> int:
        return int(self.read())

    def __index__(self) -> int:
        return self.read().__index__()

    def __hash__(self) -> int:
        return id(self)

    def numpy(self, *, force: bool = False) -> Any:
        if self.requires_grad and torch.is_grad_enabled() and not force:
            raise RuntimeError(
                "Can't call numpy() on Tensor that requires grad. "
                "Use tensor.detach().numpy() instead."
            )
        array = self.copied().numpy()
        if self.cell.root.role is not Role.VALUE:
            array.flags.writeable = False  # It is a copy, so a write would never reach the model.
        return array

    def __array__(self, dtype: Any = None) -> Any:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    # Savers tell tied weights by these, and read the bytes there.
    def data_ptr(self) -> int:
        return self._dense().data_ptr()

    def untyped_storage(self) -> Any:
        return self._dense().untyped_storage()

    def storage(self) -> Any:
        return self._dense().storage()

    def storage_offset(self) -> int:
        return int(self._dense().storage_offset())

    def __dlpack__(self, **options: Any) -> Any:
        return self.copied().__dlpack__(**options)

    def _dense(self) -> torch.Tensor:
        self.read()
        root = self.cell.root
        with torch._C.DisableTorchFunction(), torch.inference_mode(False):
            if root.copy is None:
                fits = not root.node.shared and root.node.value().stride() == root.meta.stride
                root.copy = root.node.value() if fits else root.laid_out()
            return self.cell.on_host(root.copy)

    def _ordinary(self, real: torch.Tensor) -> torch.Tensor:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(real, self.requires_grad)
        return real.detach().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ordinary(self._dense()).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if not self.is_leaf:
            raise RuntimeError(
                "Only Tensors created explicitly by the user (graph leaves) support the deepcopy "
                "protocol at the moment"
            )
        node = self.cell.current()
        node.shared = True
        twin = wrap(node, self.cell.root.role)
        twin.requires_grad = self.requires_grad
        if isinstance(self, torch.nn.Parameter):
            twin._is_param = True
        else:
            twin.grad = copy.deepcopy(self.grad, memo)
        return twin

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        if self.is_leaf:
            return repr(self._ordinary(self.read()))
        return with_gradient_function(self.read(), self.grad_fn)

    def __format__(self, spec: str) -> str:
        if not self.meta.shape:
            return format(self.item(), spec)
        return object.__format__(self, spec)


def _shell(shaped: Meta) -> StandIn:
    return _make_wrapper(StandIn, shaped.shape, shaped.stride, dtype=shaped.dtype)


def wrap_cell(cell: Cell, shaped: Meta) -> StandIn:
    tensor = _shell(shaped)
    tensor.cell, tensor.meta = cell, shaped
    return tensor


def wrap(node: Node, role: Role = Role.VALUE) -> StandIn:
    cell = Cell(node, role)
    if node.host is None and node.remote is None:
        SESSION.engine.track(cell)
    return wrap_cell(cell, node.meta)


def become(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """Changes an ordinary tensor into a stand-in or back, for all who hold it."""
    was_parameter = isinstance(tensor, torch.nn.Parameter)
    torch._C._swap_tensor_impl(tensor, other)
    if isinstance(other, StandIn):
        vars(tensor).update(cell=other.cell, meta=other.meta, _is_param=was_parameter)
        # C++ may still hold the old tensor, as TorchScript does.
        vars(other).clear()
        kinds: Any = StandIn, type(tensor)
        tensor.__class__, other.__class__ = kinds
    else:
        tensor.__class__ = torch.nn.Parameter if was_parameter else torch.Tensor
        for name in ("cell", "meta", "_is_param"):
            vars(tensor).pop(name, None)
