"""Adam on two ranks: under DistributedDataParallel, and on FSDP2's DTensor parameters."""

import copy
import os

import pytest
import torch
from torch import distributed, nn

from catfast.optim import AdamW

OPTIONS = {"lr": 0.05, "eps": 1e-2}  # a large eps makes the clipping factor matter


def train(model, optimizer, rows, clip=None):
    for inputs in torch.randn(4, 6, 5, generator=torch.Generator().manual_seed(1)):
        optimizer.zero_grad()
        model(inputs[rows]).square().mean().backward()
        if clip:
            assert nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        optimizer.step()


def check_rank(rank, store):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    # Seven rows split unevenly, and a single row leaves one rank with an empty shard.
    whole = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1))
    replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
    sharded = fully_shard(copy.deepcopy(whole), mesh=mesh)
    train(whole, torch.optim.AdamW(whole.parameters(), **OPTIONS), slice(None), clip=0.05)
    for model in (replicated, sharded):
        optimizer = AdamW(model.parameters(), max_grad_norm=0.05, **OPTIONS)
        train(model, optimizer, slice(rank, None, 2))
        found = [p.full_tensor() if model is sharded else p for p in model.parameters()]
        torch.testing.assert_close(found, list(whole.parameters()))
    successor = AdamW(sharded.parameters())
    successor.load_state_dict(optimizer.state_dict())
    successor.step()
    assert [state["step"] for state in successor.state.values()] == [5] * 4

    # The norm counts a sharded, a replicated and an ordinary gradient once each: 2, 4, 4 make 6.
    grads = [
        distribute_tensor(torch.ones(4), mesh, [Shard(0)]),
        distribute_tensor(torch.tensor([4.0]), mesh, [Replicate()]),
        torch.tensor([4.0]),
    ]
    params = [torch.zeros_like(grad) for grad in grads]
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    optimizer = AdamW(params, max_grad_norm=3.0)
    optimizer.step()
    assert optimizer.state[params[2]]["exp_avg"].item() == pytest.approx(0.1 * 4 / 2)
    distributed.barrier()
    # The mesh keeps gloo's threads alive, and they can abort a Python that exits normally.
    os._exit(0)


@pytest.mark.skipif(not distributed.is_available(), reason="needs torch.distributed")
def test_two_ranks_match_one_process(tmp_path):
    torch.multiprocessing.spawn(check_rank, (tmp_path / "store",), nprocs=2)
