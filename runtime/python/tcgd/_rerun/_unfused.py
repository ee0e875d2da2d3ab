"""What fused operators compute, for those that have no float64 kernel."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tcgd._source._origins import Operation

#: It takes the operator's arguments by name, and gives its first results; or None if those are not defined.
#: An element that is NaN is to be taken from the kernel's own result.
Form = Callable[[dict[str, Any]], list[torch.Tensor] | None]
#: The least that programs subtract from a score to mask it.
_MASKED = -1e4


def _attention(given: dict[str, Any]) -> list[torch.Tensor] | None:
    """A GPU's kernels differ on a row that is all masked, and on how they align an oblong causal mask."""
    query, key, value, bias = (given.get(name) for name in ("query", "key", "value", "attn_bias"))
    assert query is not None and key is not None and value is not None
    if given["is_causal"] and (bias is not None or query.shape[-2] != key.shape[-2]):
        return None
    key, value = (each.repeat_interleave(query.shape[-3] // key.shape[-3], -3) for each in (key, value))
    attend = torch.nn.functional.scaled_dot_product_attention
    result = attend(query, key, value, bias, is_causal=given["is_causal"], scale=given["scale"])
    return [result if bias is None else result.masked_fill(bias.amax(-1, keepdim=True) <= _MASKED, math.nan)]


def _lstm_layer(given: dict[str, Any]) -> list[torch.Tensor]:
    """One direction of one layer, with time as the first dimension."""
    steps, hidden, cell = given["input"], given["hx_"], given["cx_"]
    weights = [given[f"weight{number}"] for number in range(4 if given["has_biases"] else 2)]
    outputs = []
    for step in steps.flip(0) if given["reverse"] else steps:
        hidden, cell = torch.lstm_cell(step, [hidden, cell], *weights)
        outputs.append(hidden)
    return [torch.stack(outputs[::-1] if given["reverse"] else outputs), hidden, cell]


def form_of(operation: Operation) -> Form | None:
    if "scaled_dot_product" in operation.name and operation.args[0].is_cuda:
        return _attention
    return _lstm_layer if operation.name == "mkldnn_rnn_layer" else None
