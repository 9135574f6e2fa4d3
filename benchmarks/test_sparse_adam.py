"""A SparseAdam step beside torch's."""

import pytest
import torch

import catfast.optim

# A table's rows and width, the rows looked up, and whether those follow Zipf's law, as words do.
CASES = {
    "32 of 1,000 rows of 16": (1000, 16, 32, False),
    "30 K of 1 M rows of 24": (1_000_000, 24, 30_000, False),
    "50 K repeats of 100 rows of 32": (100, 32, 50_000, False),
    "4 K words of 768": (50_000, 768, 4096, True),
}


@pytest.mark.parametrize("case", CASES)
def test_sparse_adam(compare, device, case):
    rows, width, count, is_zipf = CASES[case]
    torch.manual_seed(0)
    indices = (rows ** torch.rand(count)).long() - 1 if is_zipf else torch.randint(rows, (count,))
    grad = torch.sparse_coo_tensor(
        indices[None], torch.rand(count, width), (rows, width), device=device, check_invariants=True
    )
    candidates, tables = {}, []
    for name, kind in {
        "catfast": catfast.optim.SparseAdam,
        "torch": torch.optim.SparseAdam,
    }.items():
        tables.append(torch.zeros(rows, width, device=device))
        tables[-1].grad = grad
        candidates[name] = kind(tables[-1:]).step
        candidates[name]()
    torch.testing.assert_close(*tables, rtol=1e-4, atol=1e-8)
    compare(f"SparseAdam, {case}", candidates, rounds=9, device=device)
