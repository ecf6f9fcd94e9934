"""Transformers lets a back end choose how experts and masks are computed. These are acc's ways."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from acc.script.graph.masks import SHORTEST, places
from acc.script.graph.nodes import Call, Meta, Operand, dense
from acc.script.graph.recording import record_own
from acc.script.integrations.patching import Patches
from acc.script.tables import interned
from acc.script.tensor.standin import StandIn

_BUILT_IN = ("eager", "batched_mm", "grouped_mm")


def _routed_on_host(
    self: torch.Tensor, weights: torch.Tensor, experts: torch.Tensor
) -> torch.Tensor:
    result = self.new_zeros(*experts.shape, weights.size(2))
    for number, matrix in enumerate(weights):
        result[experts == number] = self[experts == number] @ matrix
    return result


@interned(1 << 8)
def _routed_call(rows: Meta, weights: Meta) -> Call:
    arguments = {"self": Operand(0), "weights": Operand(1), "experts": Operand(2)}
    result = dense((*rows.shape[:-1], weights.shape[2]), rows.dtype)
    return Call("_acc_routed_mm", arguments, (result,), function=_routed_on_host)


def _project(module: Any, name: str, rows: Any, experts: torch.Tensor) -> torch.Tensor:
    weights = getattr(module, name)
    if torch.is_autocast_enabled("cpu"):
        weights = weights.to(torch.get_autocast_dtype("cpu"))
    rows, weights = rows.to(weights.dtype), weights if module.is_transposed else weights.mT
    result = record_own(_routed_call(rows.cell.meta, weights.cell.meta), rows, weights, experts)
    if module.has_bias:
        biases: torch.Tensor = getattr(module, f"{name}_bias")
        return result + biases[experts].to(result.dtype)
    return result


def _mix(
    otherwise: Callable[..., Any],
    module: Any,
    hidden_states: torch.Tensor,
    top_k_index: torch.Tensor,
    top_k_weights: torch.Tensor,
) -> Any:
    """Transformers' own ways sort the whole batch, which would then lie on every device."""
    if not isinstance(hidden_states, StandIn) or not isinstance(module.down_proj, StandIn):
        return otherwise(module, hidden_states, top_k_index, top_k_weights)
    rows = hidden_states[:, None].expand(-1, top_k_index.size(1), -1)
    if getattr(module, "has_gate", True):
        rows = module._apply_gate(_project(module, "gate_up_proj", rows, top_k_index))
    else:
        rows = module.act_fn(_project(module, "up_proj", rows, top_k_index))
    rows = _project(module, "down_proj", rows, top_k_index)
    return (rows * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)


def _choose_experts(original: Callable[..., Any], interface: Any, name: str, *args: Any) -> Any:
    chosen = original(interface, name, *args)
    return functools.partial(_mix, chosen) if name in _BUILT_IN else chosen


def _on_ranks(indices: torch.Tensor) -> torch.Tensor:
    counted, first = places(indices.numel()).view(indices.shape), int(indices.flatten()[0])
    return counted + first if first else counted


def _make_mask(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    function: Any = kwargs.get("mask_function")

    def formula(row: Any, head: Any, query: torch.Tensor, key: torch.Tensor) -> Any:
        # Under vmap they have no dimensions.
        if query.dim() and min(query.numel(), key.numel()) >= SHORTEST:
            query, key = _on_ranks(query), _on_ranks(key)
        return function(row, head, query, key)

    if function:
        kwargs["mask_function"] = formula
    return original(*args, **kwargs)


def patch_layers(patches: Patches) -> None:
    def experts(module: Any) -> None:
        if hasattr(module, "ExpertsInterface"):
            patches.wrap(module.ExpertsInterface, "get_interface", _choose_experts)

    def masks(module: Any) -> None:
        known = module.ALL_MASK_ATTENTION_FUNCTIONS
        patches.callback(known.register, "sdpa", known["sdpa"])
        patches.wrap(module, "sdpa_mask", _make_mask)
        known.register("sdpa", module.sdpa_mask)

    patches.after_import(
        {"transformers.integrations.moe": experts, "transformers.masking_utils": masks}
    )
