"""Checks the op against scaled_dot_product_attention in float64, and against PyTorch's rules for custom ops."""

import os
import unittest
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from hostattn_torch import attention

BOUNDS = {torch.float32: 2e-6, torch.float16: 6e-4, torch.bfloat16: 4e-3}
QUERIES, KEYS = 150, 333


def tensors(dtype: torch.dtype = torch.float32, queries: int = QUERIES) -> tuple[torch.Tensor, ...]:
    """Six heads over two, none contiguous: q is transposed, and k and v are slices of one longer cache."""
    torch.manual_seed(0)
    cache = torch.randn(2, 2, KEYS + 9, 80 + 48).to(dtype)[:, :, :KEYS]
    return torch.randn(2, queries, 6, 80).to(dtype).transpose(1, 2), cache[..., :80], cache[..., 80:]


def error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected).norm() / expected.norm())


class AttentionOp(unittest.TestCase):
    def test_agrees_with_sdpa(self) -> None:
        for dtype, bound in BOUNDS.items():
            qkv = tensors(dtype)
            cases: list[dict[str, Any]] = [
                {},
                {"is_causal": True, "scale": 0.1},
                {"attn_mask": (torch.rand(2, 1, 1, KEYS) < 0.7).expand(2, 6, QUERIES, KEYS)},
                {"attn_mask": torch.randn(1, 6, QUERIES, KEYS)},
            ]
            for index, options in enumerate(cases):
                with self.subTest(dtype=dtype, case=index):
                    actual = attention(*qkv, **options)
                    if "attn_mask" in options and options["attn_mask"].is_floating_point():
                        options["attn_mask"] = options["attn_mask"].double()
                    q, k, v = (tensor.double() for tensor in qkv)
                    expected = scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
                    self.assertLess(error(actual, expected), bound)

    def test_softcap(self) -> None:
        q, k, v = (tensor[:, :2] for tensor in tensors())
        scores = q.double() @ k.double().mT / 80**0.5
        expected = (2 * torch.tanh(scores / 2)).softmax(-1) @ v.double()
        self.assertLess(error(attention(q, k, v, softcap=2.0), expected), BOUNDS[torch.float32])

    def test_allocates_no_tensor_but_the_output(self) -> None:
        qkv = tensors()
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            out = attention(*qkv)
        allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events)
        self.assertEqual(allocated, out.nbytes)

    def test_shares_atens_threads(self) -> None:
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        qkv = tensors()
        alone = attention(*qkv)
        torch.set_num_threads(3)
        torch.ones(1 << 22).exp()  # Starts ATen's threads.
        threads = set(os.listdir("/proc/self/task"))
        self.assertTrue(torch.equal(attention(*qkv), alone))
        self.assertLessEqual(set(os.listdir("/proc/self/task")), threads)

    def test_opcheck(self) -> None:
        torch.library.opcheck(attention, tensors(), {"is_causal": True})
        torch.library.opcheck(attention, (*tensors(torch.bfloat16), torch.rand(1, 1, QUERIES, KEYS) < 0.7))

    def test_compiles_to_one_graph_for_all_lengths(self) -> None:
        def layer(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            out: torch.Tensor = attention(q, k, v, is_causal=True)
            return out.transpose(1, 2).flatten(2)

        compiled = torch.compile(layer, fullgraph=True, dynamic=True)
        self.assertTrue(torch.equal(compiled(*tensors()), layer(*tensors())))
        with torch.compiler.set_stance("fail_on_recompile"):
            self.assertTrue(torch.equal(compiled(*tensors(queries=7)), layer(*tensors(queries=7))))

    def test_refusals_are_exceptions(self) -> None:
        q, k, v = tensors()
        with self.assertRaisesRegex(ValueError, "k: the DLPack type has code 2, 64 bits"):
            attention(q, k.double(), v)
        with self.assertRaisesRegex(ValueError, "q: it has 3 dimensions"):
            attention(q[0], k, v)
        with self.assertRaisesRegex(ValueError, "heads"):
            attention(q[:, :5], k, v)
        with self.assertRaisesRegex(RuntimeError, "derivative for hostattn::attention is not implemented"):
            attention(q.requires_grad_(), k, v).sum().backward()


if __name__ == "__main__":
    unittest.main()
