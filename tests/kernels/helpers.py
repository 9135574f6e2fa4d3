"""References and inputs that several kernel tests share."""

import torch
from torch.nn import functional

FLOATS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]
REDUCTIONS = ["none", "mean", "sum"]


def assert_near(found, wanted, ulps=8, floor=None):
    """Within so many units of `found`'s precision, relative to each wanted value plus `floor`.

    The floor allows for cancellation; by default it is the mean size of the wanted values.
    """
    assert found.shape == wanted.shape
    limits = torch.finfo(found.dtype)
    if found.dtype in (torch.bfloat16, torch.float16):
        ulps = 1  # computed in float32 and rounded once
    wanted = wanted.detach().cpu()
    floor = wanted.abs().mean().nan_to_num().item() if floor is None else floor
    torch.testing.assert_close(
        found.detach().cpu().to(wanted.dtype),
        wanted,
        rtol=ulps * limits.eps,
        atol=ulps * limits.eps * (floor + limits.tiny),
        equal_nan=True,
    )


def exact(tensor):
    """A float64 copy on the CPU, with a graph of its own."""
    if not isinstance(tensor, torch.Tensor):
        return tensor
    return tensor.detach().to("cpu", torch.float64, copy=True).requires_grad_(tensor.requires_grad)


def reference_loss(
    input,
    target,
    weight=None,
    reduction="mean",
    pos_weight=None,
    label_smoothing=0.0,
    focal_gamma=0.0,
    focal_alpha=None,
    ignore_index=None,
):
    """The textbook formulas, in float64."""
    counted = torch.ones_like(target) if ignore_index is None else (target != ignore_index).double()
    target = (target * counted) * (1 - label_smoothing) + label_smoothing / 2
    pos_weight = 1.0 if pos_weight is None else pos_weight
    yes, no = functional.logsigmoid(input), functional.logsigmoid(-input)
    losses = -(pos_weight * target * yes + (1 - target) * no)
    if focal_gamma:
        losses = losses * (target * no.exp() + (1 - target) * yes.exp()) ** focal_gamma
    if focal_alpha is not None:
        losses = losses * (focal_alpha * target + (1 - focal_alpha) * (1 - target))
    losses = losses * counted * (1.0 if weight is None else weight)
    if reduction == "none":
        return losses
    divisor = target.numel() if ignore_index is None else counted.sum().clamp(min=1)
    return losses.sum() / (divisor if reduction == "mean" else 1)


def scattered(values, rng):
    """The same values in a random layout: axes in any order, gaps, and an odd first address."""
    order = rng.sample(range(values.dim()), values.dim())
    strides, span = [0] * values.dim(), 1
    for axis in order:
        span *= rng.choice([1, 1, 1, 2])
        strides[axis] = span
        span *= max(values.shape[axis], 1)
    offset = rng.choice([0, 0, 1, 3])
    return values.new_zeros(span + offset).as_strided(values.shape, strides, offset).copy_(values)


def with_threads(count, work):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return work()
    finally:
        torch.set_num_threads(before)
