"""Import this, and transformers accepts `attn_implementation="hostattn"`."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from hostattn_torch import attention


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, tokens, channels], and returns [batch, tokens, heads, channels] and no weights."""
    if dropout:
        raise ValueError(f"hostattn: dropout is {dropout}; it must be 0, so call model.eval()")
    for name in ("s_aux", "position_bias"):
        if others.get(name) is not None:
            raise ValueError(f"hostattn: this model passes {name}, which the op does not take")
    if others.get("output_attentions"):
        raise ValueError("hostattn: output_attentions is set, but the weights are never stored")

    # sdpa_mask gives either the whole mask, or None where a causal flag is enough. One query then sees every key.
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = attention_mask is None and query.shape[2] > 1 and is_causal
    return attention(query, key, value, attention_mask, causal, scaling, softcap or 0.0).transpose(1, 2), None


AttentionInterface.register("hostattn", attention_forward)
AttentionMaskInterface.register("hostattn", sdpa_mask)
