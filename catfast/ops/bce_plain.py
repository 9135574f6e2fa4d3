"""The loss in plain PyTorch: for devices without kernels, torch.func, higher derivatives and
exported graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from catfast.ops.private import is_traced

NONE, MEAN, SUM = range(3)


def result_dtype(input: Tensor, target: Tensor, at_least_float32: bool) -> torch.dtype:
    dtype = torch.promote_types(input.dtype, target.dtype)
    return torch.promote_types(dtype, torch.float32) if at_least_float32 else dtype


def has_ignored_target(options: Sequence[float]) -> bool:
    """If so, it is the last of the options. csrc/ops/bce.h gives their order."""
    return len(options) in (4, 6)


def _check(input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    """Arithmetic would broadcast or cast these mistakes into a wrong loss."""
    if not input.is_floating_point() or target.is_complex():
        raise RuntimeError(
            f"input must be floating and target real, got {input.dtype} and {target.dtype}"
        )
    losses_shape = torch.broadcast_shapes(
        *(each.shape for each in (input, target, *weights) if each is not None)
    )
    if losses_shape != input.shape or losses_shape != target.shape:
        raise RuntimeError(
            f"input has shape {tuple(input.shape)}, but the target and the weights would make that "
            f"{tuple(losses_shape)}"
        )


def bce_plain(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
    options: Sequence[float],
    at_least_float32: bool,
) -> Tensor:
    if not is_traced():
        _check(input, target, weight, pos_weight)
    pos_scale, smoothing, gamma, *_ = options or (1.0, 0.0, 0.0)
    alphas = options[3:5] if len(options) >= 5 else ()
    ignored_target = options[-1:] if has_ignored_target(options) else ()
    wide = result_dtype(input, target, True)
    logit, yes = input.to(wide), target.to(wide)
    if ignored_target:
        ignored = target == ignored_target[0]
        logit, yes = logit.masked_fill(ignored, 0), yes.masked_fill(ignored, 0)
    no = 1 - yes
    if smoothing:
        yes, no = (share * (1 - smoothing) + smoothing / 2 for share in (yes, no))
    weighted_yes = yes if pos_scale == 1 else yes * pos_scale
    if pos_weight is not None:
        weighted_yes = weighted_yes * pos_weight.to(wide)

    # As in the kernels, by the side that the logit is on. The identity holds for either choice of
    # side, so every derivative is right, at zero too, where that of abs() is not.
    positive = (logit > 0).to(wide)
    distance, far = logit * (2 * positive - 1), positive * no + (1 - positive) * weighted_yes
    # An infinite logit on the right side costs 0, not 0 * inf.
    limits = torch.finfo(wide if isinstance(wide, torch.dtype) else torch.float32)  # torch.fx
    reach = torch.where(far == 0, distance.clamp(max=limits.max), distance)
    losses = far * reach - (weighted_yes + no) * logsigmoid(distance)
    if gamma:
        # Both clamps also cut off a gradient of 0 * inf. Sigmoid's own derivative is inexact in
        # one tail, and logsigmoid's is not.
        finite = logit.clamp(limits.min / 2, limits.max / 2)
        miss = yes * logsigmoid(-finite).exp() + no * logsigmoid(finite).exp()
        losses = losses * miss.clamp(min=limits.tiny) ** gamma
    if alphas:
        losses = losses * (yes * alphas[0] + no * alphas[1])
    if weight is not None:
        losses = losses * weight.to(wide)
    if ignored_target:
        losses = losses.masked_fill(ignored, 0)

    if reduction == SUM:
        losses = losses.sum()
    elif reduction == MEAN:
        losses = losses.sum() / (~ignored).sum().clamp(min=1) if ignored_target else losses.mean()
    return losses.to(result_dtype(input, target, at_least_float32))
