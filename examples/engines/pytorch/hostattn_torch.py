"""Loads torch.ops.hostattn.attention from the library that HOSTATTN_TORCH_LIB names, and gives it a fake kernel."""

import os

import torch

torch.ops.load_library(os.environ["HOSTATTN_TORCH_LIB"])

attention = torch.ops.hostattn.attention.default


def _shape_only(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *options: object) -> torch.Tensor:
    """What torch.compile and torch.export trace with. Its strides must be the real kernel's."""
    batch, heads, queries, _ = q.shape
    return q.new_empty(batch, queries, heads, v.shape[3]).transpose(1, 2)


torch.library.register_fake("hostattn::attention", _shape_only)
