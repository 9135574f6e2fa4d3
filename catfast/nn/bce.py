"""The fused loss as a module."""

from typing import Any

import torch
from torch import Tensor

from catfast.nn.functional import binary_cross_entropy_with_logits


def _load_pos_weight(module: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """A saved tensor replaces a `pos_weight` that was given as a number."""
    saved = state.get(f"{prefix}pos_weight")
    if saved is None or module.pos_weight is None or isinstance(module.pos_weight, Tensor):
        return
    del module.pos_weight
    if saved.numel() == 1:  # a number goes with any device
        module.pos_weight = state.pop(f"{prefix}pos_weight").item()
    else:
        module.register_buffer("pos_weight", torch.empty_like(saved))


class BCEWithLogitsLoss(torch.nn.BCEWithLogitsLoss):
    """torch's module on the fused kernels; see `functional.binary_cross_entropy_with_logits`."""

    focal_alpha: float | None = None  # for modules that were pickled without one

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | float | None = None,
        *,
        label_smoothing: float = 0.0,
        focal_gamma: float = 0.0,
        focal_alpha: float | None = None,
        ignore_index: int | None = None,
    ) -> None:
        buffer = pos_weight if isinstance(pos_weight, Tensor) else None
        super().__init__(weight, size_average, reduce, reduction, buffer)
        if pos_weight is not buffer:
            del self.pos_weight  # a buffer cannot hold a number
            self.pos_weight = pos_weight  # type: ignore[assignment]
        self.label_smoothing = label_smoothing
        self.focal_gamma = focal_gamma
        self.focal_alpha = focal_alpha
        self.ignore_index = ignore_index
        self.register_load_state_dict_pre_hook(_load_pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input,
            target,
            self.weight,
            reduction=self.reduction,
            pos_weight=self.pos_weight,
            label_smoothing=self.label_smoothing,
            focal_gamma=self.focal_gamma,
            focal_alpha=self.focal_alpha,
            ignore_index=self.ignore_index,
        )
