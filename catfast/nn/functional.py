"""Drop-in functions, named as in torch.nn.functional."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from catfast.ops import linear_bce as linear
from catfast.ops.bce import bce
from catfast.ops.many_labels import many_labels
from catfast.ops.private import is_any_autocast_enabled

__all__ = ["binary_cross_entropy_with_logits", "linear_bce"]

_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}
_TENSORS = Tensor, Proxy  # torch.fx traces with proxies


def _loss_settings(
    input: Tensor,
    weight: Tensor | None,
    reduction: str,
    pos_weight: Tensor | float | None,
    label_smoothing: float,
    focal_gamma: float,
    focal_alpha: float | None,
    ignore_index: float | None,
) -> tuple[Tensor | None, Tensor | None, int, tuple[float, ...]]:
    """The loss's arguments as the operators take them."""
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    pos_scale = 1.0
    if pos_weight is not None and not isinstance(pos_weight, _TENSORS):
        pos_scale, pos_weight = float(pos_weight), None
    if (weight is not None or pos_weight is not None) and input.is_cpu is False:
        weight, pos_weight = (
            # torch lets a 0-d tensor on the CPU go with any device.
            each.to(input.device) if each is not None and each.dim() == 0 else each
            for each in (weight, pos_weight)
        )
    options: tuple[float, ...] = ()
    if (
        pos_scale != 1
        or label_smoothing
        or focal_gamma
        or focal_alpha is not None
        or ignore_index is not None
    ):
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be between 0 and 1, got {label_smoothing}")
        if not 0 <= focal_gamma < math.inf:
            raise ValueError(f"focal_gamma must be finite and not negative, got {focal_gamma}")
        options = pos_scale, float(label_smoothing), float(focal_gamma)
        if focal_alpha is not None:
            if not 0 <= focal_alpha <= 1:
                raise ValueError(f"focal_alpha must be None or between 0 and 1, got {focal_alpha}")
            options += float(focal_alpha), 1 - float(focal_alpha)
        if ignore_index is not None:
            options += (float(ignore_index),)
    return weight, pos_weight, _REDUCTIONS[reduction], options


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | float | None = None,
    label_smoothing: float = 0.0,
    focal_gamma: float = 0.0,
    focal_alpha: float | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """torch's function of this name in one fused pass, with a few more options.

    Args:
        target: probabilities of `input`'s shape; floating, integer or bool.
        weight: multiplies each element's loss; broadcasts to `input`.
        pos_weight: multiplies the positive term; a number, or a tensor that broadcasts.
        label_smoothing: moves each target this share of the way to 0.5.
        focal_gamma: multiplies each loss by (1 - p_t) ** focal_gamma, where p_t is the
            probability that the logit gives to its target.
        focal_alpha: multiplies the loss of a positive by this, and that of a negative by 1 minus
            this, as `alpha` does in torchvision's `sigmoid_focal_loss`.
        ignore_index: targets equal to this add nothing to the loss, the count or the gradient.
    """
    if type(input) is not Proxy and input.shape != target.shape:
        raise ValueError(
            f"Target size ({target.shape}) must be the same as input size ({input.shape})"
        )
    settings = _loss_settings(
        input,
        weight,
        reduction,
        pos_weight,
        label_smoothing,
        focal_gamma,
        focal_alpha,
        ignore_index,
    )
    # As in torch, autocast gives a float32 loss; here without a float32 copy of the logits.
    autocast = is_any_autocast_enabled() and torch.is_autocast_enabled(input.device.type)
    return bce(input, target, *settings, autocast)


def linear_bce(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    *,
    input_scale: float = 1.0,
    sample_weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | float | None = None,
    label_smoothing: float = 0.0,
    focal_gamma: float = 0.0,
    focal_alpha: float | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """The loss of `F.linear(input * input_scale, weight, bias)`, and its gradients, in one pass.

    With many labels, a reduced loss never holds all N x C logits. Sums and the result are float32,
    or float64 if `input` or `weight` is.

    Args:
        input: (N, D), floating or uint8; it is read in place. With one label it may be sparse CSR.
        weight: (C, D), for C labels.
        bias: (C,), or None.
        target: (N, C), dense or sparse CSR or COO; for one label also (N,). Unreduced losses have
            its shape.
        sample_weight: multiplies each loss; (N,), or a shape that broadcasts to (N, C). The
            remaining options are those of `binary_cross_entropy_with_logits`.
    """
    # torch.fx does not know the number of labels, so its graph must serve any.
    is_symbolic = Proxy in (type(input), type(weight), type(target))
    is_many = (
        is_symbolic
        or target.layout != torch.strided
        or (weight.dim() == 2 and weight.shape[0] != 1)
    )
    as_column = not is_many and target.dim() == 2
    rows = target
    if is_symbolic and sample_weight is not None:
        sample_weight = sample_weight.t().expand_as(target.t()).t()
    elif is_many and sample_weight is not None and sample_weight.dim() == 1:
        sample_weight = sample_weight[:, None]
    elif as_column:
        rows, sample_weight, pos_weight = map(_without_column, (target, sample_weight, pos_weight))
    settings = _loss_settings(
        input,
        sample_weight,
        reduction,
        pos_weight,
        label_smoothing,
        focal_gamma,
        focal_alpha,
        ignore_index,
    )
    if is_many:
        if not is_symbolic and input.layout != torch.strided:
            raise RuntimeError(
                "a sparse input needs one label and a dense target; make it dense with to_dense()"
            )
        autocast = None
        if (
            is_any_autocast_enabled()
            and not is_symbolic
            and torch.is_autocast_enabled(input.device.type)
        ):
            autocast = torch.get_autocast_dtype(input.device.type)
        return many_labels(input, weight, bias, target, *settings, float(input_scale), autocast)
    loss = linear.linear_bce(input, weight, bias, rows, *settings, float(input_scale))
    return loss.view_as(target) if as_column and reduction == "none" else loss


def _without_column(value: Any) -> Any:
    return value.squeeze(-1) if isinstance(value, _TENSORS) else value
