"""The tensor that a script holds in place of one that lives on the ranks."""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from acc.script import native
from acc.script.graph.nodes import Node, Role, kept
from acc.script.native import wrap, wrap_cell
from acc.script.session import SESSION, Taping
from acc.script.tensor.attributes import (
    OWN_ATTRIBUTES,
    ScriptsAttributes,
    all_attributes,
    replace_attributes,
)
from acc.script.tensor.cells import Cell, root_cell
from acc.script.tensor.dispatch import (
    as_plain_tensors,
    under,
    with_autograd,
    without_overrides,
)
from acc.script.tensor.eviction import is_leaf
from acc.script.tensor.printing import with_gradient_function

if TYPE_CHECKING:
    from acc.script.autograd.tape import Link

_CPU = torch.device("cpu")
# PyTorch's own attributes are reached without the detour through __torch_function__.
_REQUIRES_GRAD = vars(torch._C.TensorBase)["requires_grad"]


def _set_requires_grad(self: "StandIn", value: bool) -> None:
    with without_overrides():
        if self.deferred or (self.link and value is not _REQUIRES_GRAD.__get__(self)):
            SESSION.deferred.catch_up()
        StandIn.reveal()
        _REQUIRES_GRAD.__set__(self, value)


class StandIn(torch.Tensor):
    """Has a shape, a type and a place in autograd. Ops on it are recorded; reading it runs them."""

    cell: Cell
    link: "Link | None" = None
    deferred: Node | None = None
    """Its node, while PyTorch does not know of its gradient. See autograd/deferred.py."""
    viewed: "StandIn | None" = None
    """What a deferred or unseen view keeps alive, as it will once PyTorch knows it for a view."""
    padded: tuple[torch.Tensor, Node] | None = None
    """For a packed sequence: the rows that it was made of, and its node at the time."""
    twin: torch.Tensor | None = None
    """What autograd/saved.py saves in its place."""
    intercept: ClassVar[Callable[..., Any]]
    record: ClassVar[Callable[..., Any]]
    before_read: ClassVar[Callable[[], None]]
    reveal: ClassVar[Callable[[], None]]
    """These four are set by lifecycle.py, since they in turn need stand-ins."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return StandIn.intercept(func, types, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (prepared := SESSION.thread.prepared) and prepared[0] is func:
            return prepared[1]
        # Another class will come back with the tensors that it holds.
        if len(types) > 1 and not all(issubclass(x, StandIn) for x in types):
            return NotImplemented
        return StandIn.record(func, args, kwargs or {})

    # Models ask for these all the time, and PyTorch's way to them takes ten times as long.
    shape = property(lambda self: self.cell.meta.shape)
    dtype = property(lambda self: self.cell.meta.dtype)
    ndim = property(lambda self: len(self.cell.meta.shape))
    requires_grad = property(native.requires_grad_of, _set_requires_grad)
    grad = property(native.grad_of, native.set_grad, native.set_grad)
    __dict__ = property(ScriptsAttributes, replace_attributes)
    device = _CPU
    is_sparse = False

    def size(self, dim: int | None = None) -> Any:
        return self.cell.meta.shape if dim is None else self.cell.meta.shape[dim]

    def dim(self) -> int:
        return len(self.cell.meta.shape)

    def numel(self) -> int:
        return self.cell.meta.count

    def is_floating_point(self) -> bool:
        return self.cell.meta.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.cell.meta.dtype.is_complex

    def take_role(self, role: Role) -> None:
        """Unless it has one, or is only a part of its root."""
        root = self.cell.root
        if root.role is Role.VALUE and root.meta.count == self.cell.meta.count:
            root.role = role
            if root.node.host is not None and root.node.remote is None:
                root.node.role = role

    def show_gradient(self) -> None:
        """Before PyTorch's own autograd looks at it."""
        native.show_gradient(self)

    def _compute(self) -> Cell:
        root = self.cell.root
        if (trace := SESSION.thread.trace) is not None:
            trace.append(None)
        if root.current().pending:
            StandIn.before_read()
            SESSION.engine.compute(root)
        return root

    def read(self) -> torch.Tensor:
        """The elements, which are not to be changed."""
        with SESSION.engine.lock, without_overrides(), with_autograd():
            root = self._compute()
            is_in_step = (
                root.memory and root.memory.is_whole and root not in SESSION.engine.out_of_step
            )
            return self.cell.on_host(root.lend() if is_in_step else None)

    def copied(self) -> torch.Tensor:
        """An ordinary tensor with the same elements."""
        with without_overrides(), with_autograd():
            return kept(self.read().clone(), self.cell.root.role)

    def lent(self) -> torch.Tensor:
        """An ordinary tensor that shares this one's memory."""
        self.show_gradient()
        with SESSION.engine.lock, without_overrides(), with_autograd(), torch.inference_mode(False):
            SESSION.engine.write_back()
            return self.cell.on_host(self._compute().lend()).detach()

    def item(self) -> Any:
        return self.read().item()

    def tolist(self) -> Any:
        return self.read().tolist()

    def __bool__(self) -> bool:
        return bool(self.read())

    def __float__(self) -> float:
        return float(self.read())

    def __complex__(self) -> complex:
        return complex(self.read())

    def __int__(self) -> int:
        return int(self.read())

    def __index__(self) -> int:
        return self.read().__index__()

    def __hash__(self) -> int:
        return id(self)

    def numpy(self, *, force: bool = False) -> Any:
        return self._ordinary(self.lent()).numpy(force=force)

    def __array__(self, dtype: Any = None) -> Any:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        return self._ordinary(self.lent()).__dlpack__(**options)

    def data_ptr(self) -> int:
        return self.lent().data_ptr()

    def untyped_storage(self) -> Any:
        return self.lent().untyped_storage()

    def storage(self) -> Any:
        return self.lent().storage()

    def _typed_storage(self) -> Any:
        return self.lent()._typed_storage()

    def is_shared(self) -> bool:
        memory = self.cell.root.memory
        return bool(memory and memory.real.is_shared())

    def apply_(self, callable: Callable[[Any], Any]) -> "StandIn":
        self._ordinary(self.lent()).apply_(callable)
        return self

    def as_subclass(self, cls: Any) -> Any:
        cls = ordinary_class(cls)
        if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return _Lending.apply(self).as_subclass(cls)  # type: ignore[no-untyped-call]
        with without_overrides():
            alias = under(Taping.FOLLOWED, torch.ops.aten.alias.default, (self,), {})
        alias.__class__ = _also_standin(cls)
        return alias

    def _ordinary(self, real: torch.Tensor) -> torch.Tensor:
        """With this one's type and attributes."""
        with without_overrides():
            if isinstance(self, torch.nn.Parameter):
                real = torch.nn.Parameter(real, self.requires_grad)
            else:
                real = real.as_subclass(ordinary_class(type(self))).requires_grad_(
                    self.requires_grad
                )
        vars(real).update(vars(self))
        return real

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ordinary(self.lent()).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        """The copy shares the node, so no element moves."""
        self.show_gradient()
        with without_overrides():
            # PyTorch's rules for a tensor of this kind give its attributes, or its error.
            empty = self._ordinary(torch.empty(0, dtype=self.dtype))
            attributes = vars(copy.deepcopy(empty if self.is_leaf else empty.clone(), memo))
            root, is_parameter = self.cell.root, isinstance(self, torch.nn.Parameter)
            node = self.cell.current() if is_parameter else root.current()
            node.shared = True
            if is_parameter:
                twin = wrap(node, root.role)
                twin._is_param = True
            else:
                own = memo.setdefault(id(root), root_cell(node, root.meta, root.role))
                twin = wrap_cell(own.along(self.cell.path_from(root) or []))
                twin.grad, twin.__class__ = copy.deepcopy(self.grad, memo), type(self)
            twin.requires_grad = self.requires_grad
        vars(twin).update(attributes)
        return twin

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        self.show_gradient()
        with without_overrides():
            function = self.grad_fn
        if function:
            return with_gradient_function(self.read(), function)
        return repr(self._ordinary(self.read()))

    def __format__(self, spec: str) -> str:
        if not self.cell.meta.shape:
            return format(self.item(), spec)
        return object.__format__(self, spec)


native.add_direct_methods(StandIn)


@functools.cache
def _also_standin(kind: type) -> type:
    """The script's subclass of Tensor, for a tensor on the ranks."""
    if kind is torch.Tensor:
        return StandIn
    own = {name: vars(StandIn)[name] for name in ("__dict__", "__torch_function__")}
    return type(kind.__name__, (kind, StandIn), own | {"__module__": kind.__module__})


def ordinary_class(kind: Any) -> Any:
    return kind.__bases__[0] if issubclass(kind, StandIn) else kind


class _Lending(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, standin: StandIn) -> torch.Tensor:
        return standin.lent()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


def end_deferral(tensor: StandIn) -> None:
    """Only new data takes a dispatch key off a tensor."""
    with as_plain_tensors():
        torch._C.TensorBase.data.__set__(tensor, wrap_cell(tensor.cell))  # type: ignore[attr-defined]
    tensor.deferred = tensor.viewed = None


class FollowsData(weakref.ref[StandIn]):
    """Keeps what is assigned to the tensor's `data`, even beyond the tensor's end."""

    cell: Cell | None = None


def rebind(tensor: StandIn, other: StandIn) -> None:
    """`tensor.data = other`. Views of the old data keep it."""
    if tensor.link or tensor.deferred or other.deferred:
        SESSION.deferred.catch_up()
    old = tensor.cell.root
    torch._C.TensorBase.data.__set__(tensor, other)  # type: ignore[attr-defined]
    if tensor.cell is not other.cell:
        for reference in weakref.getweakrefs(tensor):
            if isinstance(reference, FollowsData):
                reference.cell = other.cell
    tensor.cell = other.cell
    tensor.take_role(old.role)
    other.cell.root.node.name = other.cell.root.node.name or old.node.name


def swap(first: torch.Tensor, second: torch.Tensor) -> None:
    """Each object gets all that the other was."""
    torch._C._swap_tensor_impl(first, second)
    attributes = [all_attributes(x).copy() for x in (second, first)]
    first.__class__, second.__class__ = type(second), type(first)
    for tensor, given in zip((first, second), attributes, strict=True):
        all_attributes(tensor).clear()
        all_attributes(tensor).update(given)
        if isinstance(tensor, StandIn) and tensor.link and tensor.link.is_leaf:
            tensor.link = None  # Its variable refers to the other object.


def become(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """Changes an ordinary tensor into a stand-in or back, for all who hold it.

    `other` is left with what `tensor` was. A leaf keeps its gradient and its hooks.
    """
    was_parameter, is_trained = isinstance(tensor, torch.nn.Parameter), False
    if was_leaf := is_leaf(tensor):
        is_trained, gradient, tensor.grad = tensor.requires_grad, tensor.grad, None
        hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    torch._C._swap_tensor_impl(tensor, other)
    if isinstance(other, StandIn):
        all_attributes(tensor).update(all_attributes(other), _is_param=was_parameter)
        all_attributes(other).clear()
        kinds: Any = StandIn, type(tensor)
        tensor.__class__, other.__class__ = kinds
    else:
        own = all_attributes(tensor)
        all_attributes(other).update({x: own.pop(x) for x in OWN_ATTRIBUTES if x in own})
        kinds = torch.nn.Parameter if was_parameter else ordinary_class(type(tensor)), StandIn
        tensor.__class__, other.__class__ = kinds
    if is_trained:
        tensor.requires_grad = True
        if hooks[0] is not None:
            tensor._backward_hooks = hooks[0]
        if hooks[1] is not None:
            tensor._post_accumulate_grad_hooks = hooks[1]
    if was_leaf and gradient is not None:
        tensor.grad = gradient
