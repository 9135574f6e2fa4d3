"""SparseAdam, with one fused pass over the rows that a gradient names."""

from typing import Any

import torch
from torch.optim import Optimizer

from catfast.ops.private import increment_version
from catfast.ops.sparse_adam import sorted_entries, sparse_adam_step, sparse_adam_step_plain
from catfast.optim.adam_state import conform_moments, opened, sealed
from catfast.optim.lean import LeanOptimizer


class SparseAdam(LeanOptimizer, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam` on fused kernels.

    Beside bfloat16 and float16 parameters the moments are float32.
    """

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        with self.register_load_state_dict_pre_hook(lambda _, saved: sealed(saved)):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for _, param, own in opened(state):
            conform_moments(own, param)
        Optimizer.__setstate__(self, state)

    def _update(self) -> None:
        # All that can be refused comes first, so that a refusal changes no parameter.
        work = []
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            options = float(group["lr"]), float(beta1), float(beta2), float(group["eps"])
            for param in group["params"]:
                if param.grad is None:
                    continue
                if not param.grad.is_sparse:
                    raise RuntimeError("SparseAdam does not support dense gradients; Adam does")
                entries, state = sorted_entries(param.grad), self.state[param]
                state.setdefault("step", 0)
                conform_moments(state, param)
                work.append((param, state, entries, options, group.get("maximize", False)))
        for param, state, entries, options, maximize in work:
            first, second = state["exp_avg"], state["exp_avg_sq"]
            in_rows = param.is_contiguous() and first.is_contiguous() and second.is_contiguous()
            update = sparse_adam_step if in_rows else sparse_adam_step_plain
            update(param, first, second, *entries, *options, int(state["step"]) + 1, maximize)
            state["step"] = state["step"] + 1
            increment_version([param])
