"""The 4-bit weights of bitsandbytes stay in 4 bits on the ranks, and are decoded at each use."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.weak import WeakIdKeyDictionary

from acc.script.graph.nodes import Call, Operand, Role, dense
from acc.script.graph.recording import record_own
from acc.script.integrations.patching import Patches
from acc.script.tables import interned
from acc.script.tensor.adoption import adopt_as

_CODES_IN_WORD = 8


def _decoded_on_host(
    codes: torch.Tensor, scales: torch.Tensor, levels: torch.Tensor
) -> torch.Tensor:
    shifts = 4 * (torch.arange(_CODES_IN_WORD, device=codes.device) ^ 1)
    numbers = levels[(codes[..., None] >> shifts) & 15].view(*scales.shape, -1)
    return (numbers * scales[..., None]).flatten(1)


@interned(1 << 8)
def _decoding(rows: int, words: int) -> Call:
    arguments = {"codes": Operand(0), "scales": Operand(1), "levels": Operand(2)}
    result = dense((rows, _CODES_IN_WORD * words), torch.float32)
    return Call("_acc_decode", arguments, (result,), function=_decoded_on_host)


class _Weight:
    """The ranks' copy. The script keeps its own, which it saves and merges as ever."""

    def __init__(self, packed: torch.Tensor, state: Any) -> None:
        from bitsandbytes.functional import dequantize_blockwise

        self.version = packed.data_ptr(), packed._version
        scales = state.absmax
        if state.nested:
            scales = dequantize_blockwise(scales, state.state2) + state.offset
        rows = state.shape[0] if state.shape[1] % state.blocksize == 0 else len(scales)
        words = packed.data.flatten().view(torch.uint8)
        words = F.pad(words, (0, len(scales) * state.blocksize // 2 - len(words)))
        self.codes = words.view(torch.int32).view(rows, -1).clone()
        self.scales = scales.float().view(rows, -1).clone()
        self.levels = state.code.float().clone()

    def decoded(self, shape: torch.Size) -> torch.Tensor:
        adopt_as([self.codes, self.scales], Role.PARAMETER)
        adopt_as([self.levels], Role.BUFFER)
        matrix = record_own(_decoding(*self.codes.shape), self.codes, self.scales, self.levels)
        return matrix if matrix.shape == shape else matrix.flatten()[: shape.numel()].view(shape)


def patch_bitsandbytes(patches: Patches) -> None:
    weights = WeakIdKeyDictionary()

    def multiply(
        original: Callable[..., Any],
        A: torch.Tensor,
        B: torch.Tensor,
        quant_state: Any,
        out: torch.Tensor | None = None,
        bias: torch.Tensor | None = None,
    ) -> Any:
        is_usual = quant_state and not getattr(quant_state, "packing_format_for_cpu", False)
        if not is_usual or out is not None or quant_state.shape[1:] != A.shape[-1:]:
            return original(A, B, quant_state=quant_state, out=out, bias=bias)
        weight = weights.get(quant_state)
        if not weight or weight.version != (B.data_ptr(), B._version):
            with torch.inference_mode(False):
                weight = weights[quant_state] = _Weight(B, quant_state)
        matrix = weight.decoded(quant_state.shape).to(quant_state.dtype)
        return F.linear(A, matrix.to(A.dtype), bias)

    def forward(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        # To evaluate, it would rearrange its codes for a kernel of its own.
        layer.support_avx512bf16_for_cpu = False
        return original(layer, *args, **kwargs)

    def patch(module: Any) -> None:
        patches.wrap(module, "matmul_4bit", multiply)
        patches.wrap(module.nn.Linear4bit, "forward", forward)

    patches.callback(weights.clear)
    patches.after_import({"bitsandbytes": patch})
