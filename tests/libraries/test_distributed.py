"""Adam on two ranks, beside torch's: DDP, ZeRO, both FSDPs and torch.distributed.checkpoint."""

import copy
import os

import pytest
import torch
from torch import distributed, nn

from catfast.optim import AdamW
from tests.libraries import programs
from tests.libraries.programs import CATFAST, CODED, OPTIONS, TORCH, batches, network, perceptron

if not distributed.is_available():
    pytest.skip("needs torch.distributed", allow_module_level=True)

from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    get_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

CASES = {}


def on_two_ranks(case):
    CASES[case.__name__] = case
    return case


def train(model, optimizer, rows, clip=None):
    for inputs in torch.randn(4, 6, 5, generator=torch.Generator().manual_seed(1)):
        optimizer.zero_grad()
        model(inputs[rows]).square().mean().backward()
        if clip:
            assert nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        optimizer.step()


@on_two_ranks
def ddp_and_fsdp2_clip_as_one_process(rank, mesh, folder):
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


@on_two_ranks
def each_gradient_counts_once(rank, mesh, folder):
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


@on_two_ranks
def the_norm_spans_the_ranks(rank, mesh, folder):
    model = perceptron()
    programs.train(TORCH, model, torch.optim.SGD(model.parameters()), batches()[:1])
    wanted = nn.utils.get_total_norm([param.grad for param in model.parameters()])
    for options in ({}, {"max_grad_norm": 0.05}, {"state_bits": 8}):
        sharded = fully_shard(perceptron(), mesh=mesh)
        replicated = nn.parallel.DistributedDataParallel(perceptron())
        ours = AdamW(sharded.parameters(), **options)
        zero = ZeroRedundancyOptimizer(replicated.parameters(), AdamW, **options)
        for model, optimizer in ((sharded, ours), (replicated, zero)):
            programs.train(CATFAST, model, optimizer, batches()[:1], slice(rank, None, 2))
        torch.testing.assert_close([ours.grad_norm, zero.optim.grad_norm], [wanted, wanted])


def clipped_in_one_process():
    model = perceptron()
    programs.train(
        TORCH,
        model,
        torch.optim.AdamW(model.parameters(), **OPTIONS),
        before_step=lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.05),
    )
    return list(model.parameters())


@on_two_ranks
def zero_clips_by_the_whole_norm_and_resumes(rank, mesh, folder):
    model, saved = nn.parallel.DistributedDataParallel(perceptron()), [None]
    for steps in (batches()[:2], batches()[2:]):
        optimizer = ZeroRedundancyOptimizer(
            model.parameters(), AdamW, max_grad_norm=0.05, **OPTIONS
        )
        if saved[0]:
            optimizer.load_state_dict(saved[0])
        programs.train(CATFAST, model, optimizer, steps, slice(rank, None, 2))
        optimizer.consolidate_state_dict()
        saved = [None if rank else optimizer.state_dict()]
        distributed.broadcast_object_list(saved)
    torch.testing.assert_close(list(model.parameters()), clipped_in_one_process())


@on_two_ranks
def the_first_fsdp_is_told_how_to_clip(rank, mesh, folder):
    for original in (False, True):
        model = FullyShardedDataParallel(
            perceptron(), device_id=torch.device("cpu"), use_orig_params=original
        )
        with pytest.raises(ValueError, match="model's clip_grad_norm_"):
            AdamW(model.parameters(), max_grad_norm=0.05)
        with pytest.raises(ValueError, match="state_bits=8; use fully_shard"):
            AdamW(model.parameters(), state_bits=8)
        optimizer, rows = AdamW(model.parameters(), **OPTIONS), slice(rank, None, 2)
        programs.train(
            CATFAST, model, optimizer, None, rows, lambda m=model: m.clip_grad_norm_(0.05)
        )
        with pytest.raises(RuntimeError, match="model's clip_grad_norm_"):
            _ = optimizer.grad_norm
        with FullyShardedDataParallel.summon_full_params(model):
            torch.testing.assert_close(list(model.parameters()), clipped_in_one_process())


def whole(model):
    return [param.full_tensor() for param in model.parameters()]


def resumed(mesh, folder, dtype, first, second, flat=False, planner=None, **options):
    """Two steps with the `first` library, a checkpoint, and two steps with the `second`."""
    settings = StateDictOptions(flatten_optimizer_state_dict=flat)
    for is_second, (library, steps) in enumerate([(first, batches()[:2]), (second, batches()[2:])]):
        model = fully_shard(perceptron(dtype), mesh=mesh)
        optimizer = library.AdamW(model.parameters(), **OPTIONS, **(options if is_second else {}))
        if is_second:
            state = dict(enumerate(get_state_dict(model, optimizer, options=settings)))
            checkpoint.load(state, checkpoint_id=folder, planner=planner)
            set_state_dict(
                model,
                optimizer,
                model_state_dict=state[0],
                optim_state_dict=state[1],
                options=settings,
            )
        programs.train(library, model, optimizer, steps)
        if not is_second:
            state = dict(enumerate(get_state_dict(model, optimizer, options=settings)))
            checkpoint.save(state, checkpoint_id=folder)
    assert [state["step"] for state in optimizer.state.values()] == [4] * 4
    return whole(model)


@on_two_ranks
def checkpoints_resume_both_ways(rank, mesh, folder):
    wanted = resumed(mesh, folder / "torch", torch.float32, TORCH, TORCH)
    for index, run in enumerate([(TORCH, CATFAST), (CATFAST, TORCH), (TORCH, CATFAST, True)]):
        torch.testing.assert_close(resumed(mesh, folder / str(index), torch.float32, *run), wanted)


@on_two_ranks
def a_partial_load_adds_what_torch_did_not_save(rank, mesh, folder):
    def run(name, dtype, second, **options):
        planner = checkpoint.DefaultLoadPlanner(allow_partial_load=True)
        return resumed(mesh, folder / name, dtype, TORCH, second, planner=planner, **options)

    torch.testing.assert_close(
        run("limit", torch.float32, CATFAST, max_grad_norm=1e3), run("none", torch.float32, TORCH)
    )
    # torch rounds each of the two steps to bfloat16, and the weights are below 0.5.
    torch.testing.assert_close(
        run("ours", torch.bfloat16, CATFAST),
        run("theirs", torch.bfloat16, TORCH),
        rtol=0,
        atol=2**-8,
    )


@on_two_ranks
def sharded_8_bit_state_resumes_bit_for_bit(rank, mesh, folder):
    for dtype, flat in ((torch.float32, False), (torch.bfloat16, True)):
        model = fully_shard(perceptron(dtype), mesh=mesh)
        optimizer = CODED.AdamW(model.parameters(), **OPTIONS)
        programs.train(CODED, model, optimizer)
        weight = model[1].weight
        assert optimizer.state[weight]["exp_avg"].nbytes < 1.1 * weight.to_local().numel()
        found = resumed(mesh, folder / str(flat), dtype, CODED, CODED, flat)
        torch.testing.assert_close(found, whole(model), rtol=0, atol=0)


@on_two_ranks
def checkpoints_resume_between_8_and_32_bits(rank, mesh, folder):
    wanted = resumed(mesh, folder / "torch", torch.float32, TORCH, TORCH)
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load=True)
    for index, run in enumerate([(CODED, TORCH), (CODED, CATFAST), (TORCH, CODED, False, planner)]):
        found = resumed(mesh, folder / str(index), torch.float32, *run)
        # A tenth of one of the four steps.
        torch.testing.assert_close(found, wanted, rtol=0, atol=OPTIONS["lr"] / 10)


@on_two_ranks
def sharded_8_bit_state_is_gathered_and_shared_out_again(rank, mesh, folder):
    def start(shard=lambda model: fully_shard(model, mesh=mesh)):
        model = shard(perceptron())
        return model, CODED.AdamW(model.parameters(), **OPTIONS)

    first, second, alone = start(), start(), start(lambda model: model)
    programs.train(CODED, *first)
    options = StateDictOptions(full_state_dict=True)
    saved = get_optimizer_state_dict(*first, options=options)
    for successor in (second, alone):
        set_optimizer_state_dict(*successor, copy.deepcopy(saved), options=options)
    wide = AdamW(alone[0].parameters())
    wide.load_state_dict(alone[1].state_dict())
    found = get_optimizer_state_dict(*second, options=options)["state"]
    torch.testing.assert_close(found, saved["state"], rtol=0, atol=0)
    # Other blocks round again, here to four bits or more.
    torch.testing.assert_close(
        wide.state[alone[0][1].weight]["exp_avg_sq"],
        saved["state"]["1.weight"]["exp_avg_sq"].float(),
        rtol=2**-4,
        atol=0,
    )


@on_two_ranks
def replicas_round_alike_and_resume(rank, mesh, folder):
    def start():
        model = nn.parallel.DistributedDataParallel(perceptron(torch.bfloat16))
        return model, CODED.AdamW(model.parameters(), **OPTIONS)

    first, second = start(), start()
    programs.train(CODED, *first, None, slice(rank, None, 2))
    # Each tensor is saved by one rank only.
    checkpoint.save(dict(enumerate(get_state_dict(*first))), checkpoint_id=folder)
    checkpoint.load(state := dict(enumerate(get_state_dict(*second))), checkpoint_id=folder)
    set_state_dict(*second, model_state_dict=state[0], optim_state_dict=state[1])
    found, wanted = ([*m.parameters(), *o.state.values()] for m, o in (second, first))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@on_two_ranks
def bfloat16_state_makes_the_round_trip(rank, mesh, folder):
    def start():
        model = fully_shard(perceptron(torch.bfloat16), mesh=mesh)
        return model, AdamW(model.parameters(), **OPTIONS)

    def shards(optimizer):
        return [
            {name: value if name == "step" else value.to_local() for name, value in state.items()}
            for state in optimizer.state.values()
        ]

    model, optimizer = start()
    programs.train(CATFAST, model, optimizer)
    assert shards(optimizer)[0]["residual"].any()
    for broadcast in (False, True):
        options = StateDictOptions(
            full_state_dict=True, cpu_offload=broadcast, broadcast_from_rank0=broadcast
        )
        saved, successor = get_optimizer_state_dict(model, optimizer, options=options), start()
        set_optimizer_state_dict(*successor, saved, options=options)
        torch.testing.assert_close(shards(successor[1]), shards(optimizer), rtol=0, atol=0)

    # As 0.1.0 saved it.
    old, successor = get_optimizer_state_dict(model, optimizer), start()
    old["param_groups"][0]["max_grad_norm"] = None
    for state in old["state"].values():
        state["residual"] = state["residual"].short()
    checkpoint.save(old, checkpoint_id=folder)
    loaded = get_optimizer_state_dict(*successor)
    checkpoint.load(loaded, checkpoint_id=folder)
    set_optimizer_state_dict(*successor, loaded)
    torch.testing.assert_close(shards(successor[1]), shards(optimizer), rtol=0, atol=0)


@on_two_ranks
def pool_norm_is_sharded_and_saved_by_its_own_names(rank, mesh, folder):
    def program(library):
        options = StateDictOptions(full_state_dict=True)
        model, twin = (fully_shard(network(library), mesh=mesh) for _ in range(2))
        optimizer, successor = (library.AdamW(m.parameters(), **OPTIONS) for m in (model, twin))
        programs.train(library, model, optimizer)
        weights, state = get_state_dict(model, optimizer, options=options)
        set_state_dict(
            twin, successor, model_state_dict=weights, optim_state_dict=state, options=options
        )
        programs.train(library, twin, successor)
        return whole(twin), list(twin.buffers())

    programs.assert_same(program)


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for name, case in CASES.items():
        case(rank, mesh, folder / name)
        distributed.barrier()
        (folder / f"{name}.passed").touch()
    # The mesh keeps gloo's threads alive, and they can abort a Python that exits normally.
    os._exit(0)


def test_on_two_ranks(tmp_path):
    """One pair of processes runs all the cases, since starting a pair takes longer than they do."""
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    assert {path.stem for path in tmp_path.glob("*.passed")} == set(CASES)
