"""The ways in which a script comes to hold a whole model before the ranks have it."""

import weakref
from typing import Any

import torch
from torch import nn

from acc.script.host.files import LARGE_BYTES
from acc.script.integrations.patching import Patches
from acc.script.session import SESSION
from acc.script.tensor.adoption import can_adopt, is_alone
from acc.script.tensor.dispatch import without_overrides

_STILL_IN_THE_MAKING = 2


def _note(weight: Any) -> None:
    with without_overrides():
        if not (can_adopt(weight) and weight.is_cpu and weight.nbytes >= LARGE_BYTES):
            return
        recent = SESSION.scratch.recent
        recent.append(weakref.ref(weight))
        while len(recent) > _STILL_IN_THE_MAKING:
            if can_adopt(older := recent.popleft()()) and older is not None and is_alone(older):
                with torch.inference_mode(older.is_inference()):
                    older.data = SESSION.scratch.kept(older.data, will_change=True)


def _apply(original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """As in `to` and `to_empty`."""
    result = original(module, *args, **kwargs)
    for weight in module._parameters.values():
        _note(weight)
    return result


def _copy(original: Any, weight: nn.Parameter, memo: Any) -> Any:
    _note(copied := original(weight, memo))
    return copied


def _forget_all(original: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch cannot swap a tensor that is weakly referred to."""
    SESSION.scratch.recent.clear()
    return original(*args, **kwargs)


def patch_weights(patches: Patches) -> None:
    hook = nn.modules.module.register_module_parameter_registration_hook(
        lambda module, name, weight: _note(weight)
    )
    patches.callback(hook.remove)
    patches.callback(SESSION.scratch.recent.clear)
    patches.wrap(nn.Module, "_apply", _apply)
    patches.wrap(nn.Parameter, "__deepcopy__", _copy)
    patches.wrap(torch.utils, "swap_tensors", _forget_all)
