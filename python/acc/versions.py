"""acc reaches into PyTorch and its libraries. What a release lacks is named, with versions."""

import contextlib
import importlib.metadata
import pkgutil
from collections.abc import Iterable, Iterator

from acc.errors import AccError

TESTED = {
    "torch": "2.10 to 2.16",
    "accelerate": "1.13 to 1.16",
    "bitsandbytes": "0.51",
    "datasets": "5.2",
    "transformers": "5.17 to 5.27",
    **dict.fromkeys(["lightning", "lightning_fabric", "pytorch_lightning"], "2.6"),
}

FOR_FILES = (
    "torch._C.BufferDict",
    "torch._C.CompilationUnit",
    "torch._C.ModuleDict",
    "torch._C.ParameterDict",
    "torch._C.import_ir_module",
    "torch._C.parse_schema",
)
"""The private names that reading TorchScript needs."""

FOR_SCRIPTS = (
    "torch._C.DisableTorchFunction",
    "torch._C.DispatchKey",
    "torch._C.TensorBase",
    "torch._C._EnableTorchFunction",
    "torch._C._InferenceMode",
    "torch._C._are_functorch_transforms_active",
    "torch._C._autograd._get_creation_meta",
    "torch._C._current_autograd_node",
    "torch._C._dispatch_get_all_op_names",
    "torch._C._dispatch_has_kernel_for_dispatch_key",
    "torch._C._dispatch_library",
    "torch._C._dispatch_tls_is_dispatch_key_excluded",
    "torch._C._dispatch_tls_local_exclude_set",
    "torch._C._dispatch_tls_local_include_set",
    "torch._C._distributed_c10d",
    "torch._C._functions.DelayedError",
    "torch._C._functorch.is_functorch_wrapped_tensor",
    "torch._C._get_function_stack_at",
    "torch._C._is_any_autocast_enabled",
    "torch._C._is_fwd_grad_enabled",
    "torch._C._is_torch_function_all_disabled",
    "torch._C._is_torch_function_enabled",
    "torch._C._jit_get_schemas_for_operator",
    "torch._C._has_storage",
    "torch._C._len_torch_dispatch_stack",
    "torch._C._len_torch_function_stack",
    "torch._C._pop_torch_function_stack",
    "torch._C._push_on_torch_function_stack",
    "torch._C._set_grad_enabled",
    "torch._C._storage_Use_Count",
    "torch._C._swap_tensor_impl",
    "torch:ops.aten.add.Tensor._op_dk",
    "torch.Tensor._is_view",
    "torch.Tensor._make_wrapper_subclass",
    "torch.Tensor._use_count",
    "torch.Tensor._version",
    "torch.Tensor.grad_dtype",
    "torch.autograd.forward_ad._current_level",
)
"""Those that a script needs only later. Importing and patching finds the others at once."""


@contextlib.contextmanager
def reaching_into(package: str) -> Iterator[None]:
    """Turns a missing name into an AccError. A package that is not there at all stays that."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        if isinstance(error, ModuleNotFoundError) and "." not in (error.name or ""):
            raise
        raise AccError(
            f"acc needs a name that {package} {_version_of(package)} lacks ({error}); it is tested "
            f"with {package} {TESTED[package]}, so install one of those, or a later acc"
        ) from None


def require(names: Iterable[str]) -> None:
    with reaching_into("torch"):
        for name in names:
            pkgutil.resolve_name(name)


def _version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "of an unknown version"
