"""Adam and AdamW, with all parameters updated in one fused call."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from catfast.ops.adam import FOUND_INF, GRAD_SCALE, adam_check, adam_step, square_sum
from catfast.ops.held import FEWEST_HELD, Held
from catfast.ops.native import native
from catfast.ops.private import increment_version
from catfast.optim import shards
from catfast.optim.adam_call import Batch, Call, Place, attach, on_this_rank, resolve_tensors
from catfast.optim.adam_groups import Group, check_group, for_loading, is_coded
from catfast.optim.adam_norm import LastNorm, added
from catfast.optim.adam_state import conform, for_saving, opened, sealed
from catfast.optim.lean import LeanOptimizer


class Adam(LeanOptimizer, torch.optim.Adam):
    """`torch.optim.Adam` on fused kernels.

    Every step is fused and can be captured in a CUDA graph, whatever `foreach`, `fused` and
    `capturable` say. As in torch, `fused=True` leaves a GradScaler's unscaling to the step. Beside
    bfloat16 and float16 parameters the moments are float32, and a 16-bit residual keeps the updates
    that rounding would lose.

    Args:
        max_grad_norm: clips by the norm of all gradients in all groups, as `clip_grad_norm_` would
            before the step, but leaves `.grad` as it is.
        state_bits: 8 keeps each moment in a byte. It is rounded up or down by chance, so that small
            changes still add up, and so is a 16-bit parameter, which then has no residual.
    """

    _fits_one_call = False  # as the last full inspection found
    _held: Held | None = None
    _strides: dict[Tensor, tuple[int, ...]]  # the layouts that 8-bit moments are known to follow
    _norm: LastNorm  # no default here, which a wrapper that subclasses this class would find first

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        max_grad_norm: float | None = None,
        state_bits: int = 32,
    ) -> None:
        # Where they are not used, the groups have torch's keys only, as its checkpoints do.
        self._new_defaults: Group = {} if state_bits == 32 else {"state_bits": state_bits}
        if max_grad_norm is not None:
            self._new_defaults["max_grad_norm"] = max_grad_norm
        self._strides = {}
        self._norm = LastNorm()
        beta1, beta2 = (beta if isinstance(beta, Tensor) else float(beta) for beta in betas)
        torch.optim.Adam.__init__(
            self,
            params,
            lr,
            (beta1, beta2),
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    @property
    def grad_norm(self) -> Tensor | None:
        """The norm of all the last step's gradients: unscaled, and before clipping.

        It is None before the first step. If parameters are sharded and there is no
        `max_grad_norm`, all ranks must read it together.
        """
        return self._norm.read([param for group in self.param_groups for param in group["params"]])

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.defaults.update(vars(self).pop("_new_defaults", {}))
        super().add_param_group(param_group)
        try:
            check_group(param_group)
        except ValueError:
            self.param_groups.pop()
            raise
        self._fits_one_call = False

    def state_dict(self) -> dict[str, Any]:
        def convert(_: Optimizer, saved: dict[str, Any]) -> None:
            states = saved["state"]
            for group, own in zip(saved["param_groups"], self.param_groups, strict=True):
                for key, param in zip(group["params"], own["params"], strict=True):
                    if isinstance(states.get(key), dict):
                        states[key] = for_saving(states[key], param)

        with self.register_state_dict_post_hook(convert, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def prepare(_: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            groups = list(saved["param_groups"])
            groups[: len(self.param_groups)] = map(for_loading, groups, self.param_groups)
            return {**sealed(saved), "param_groups": groups}

        with self.register_load_state_dict_pre_hook(prepare):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = state.get("defaults") or self.defaults
        for group in state["param_groups"]:
            for name, default in defaults.items():
                group.setdefault(name, default)
            check_group(group)
        strides = {}
        for group, param, own in opened(state):
            conform(own, param, group)
            if is_coded(group):
                strides[param] = param.stride()
        Optimizer.__setstate__(self, state)
        self._fits_one_call, self._held, self._strides = False, None, strides
        if not hasattr(self, "_norm"):
            self._norm = LastNorm()

    def _update(self) -> None:
        # The operator checks everything before it writes, so the usual step can assume that
        # nothing has changed. A refusal means new state, a moved model or a mistake.
        if self._fits_one_call and self._try_usual_step():
            return
        self._held = None
        calls = self._inspect()
        self._norm.expect(calls)
        gathered = [self._gather(chosen) for chosen in calls.values()]
        batches = [on_this_rank(call) for call, _ in gathered]
        if len(batches) > 1:
            for call, _ in batches:
                adam_check(*call)
        clips = any(each for _, each in gathered)
        self._norm.attach(batches, self._grad_square_sum(batches) if clips else None)
        for call, sharded in batches:
            adam_step(*call)
            increment_version(sharded or call[0])

    def _try_usual_step(self) -> bool:
        """Steps and returns True, or changes nothing."""
        if self._strides and list(map(Tensor.stride, self._strides)) != [*self._strides.values()]:
            return False
        try:
            call, clips = self._gather(self.param_groups)
        except KeyError:
            return False
        params, grads, state, rows, scalars, slots = call
        if not params:
            return False
        try:
            batches: list[Batch] = [(call, None)]
            self._norm.attach(batches, self._grad_square_sum(batches) if clips else None)
            held = self._held = Held.of(state, self._held) if len(state) >= FEWEST_HELD else None
            if held and held.key:
                adam_step(params, grads, [], rows, scalars, slots, held.key)
            else:
                adam_step(*call)
        except RuntimeError:
            if _is_acceptable(call):
                raise  # no refusal: part of the step may have been taken
            return False
        increment_version(params)
        return True

    def _inspect(self) -> dict[Place, list[Group]]:
        """Brings the state up to date, and shares out each group's parameters among calls."""
        for group in self.param_groups:
            check_group(group)
            if any(p.grad is not None and p.grad.layout != torch.strided for p in group["params"]):
                raise RuntimeError(
                    "Adam does not support sparse gradients; use catfast.optim.SparseAdam for them"
                )
        calls: dict[Place, list[Group]] = defaultdict(
            lambda: [{**group, "params": []} for group in self.param_groups]
        )
        simple = True
        for index, group in enumerate(self.param_groups):
            for param in group["params"]:
                spread = shards.sharding(param)
                simple = simple and spread is None
                if param.grad is not None:
                    calls[param.device, spread][index]["params"].append(param)
                # 8-bit moments follow their parameter's layout even while it has no gradient.
                if param.grad is not None or (is_coded(group) and self.state.get(param)):
                    self._conform(param, group)
        self._fits_one_call = simple and len(calls) == 1
        return calls

    def _conform(self, param: Tensor, group: Group) -> None:
        known = self._strides.pop(param, None) if self._strides else None
        conform(self.state[param], param, group, known is not None and known == param.stride())
        if is_coded(group):
            self._strides[param] = param.stride()

    def _gather(self, groups: list[Group]) -> tuple[Call, bool]:
        """The operator's arguments, and whether any group clips."""
        params, grads, state, rows, clips, has_tensors = native.gather_adam(groups, self.state)
        call: Call = params, grads, state, rows, [], []
        if has_tensors and params:
            resolve_tensors(call)
        attributes = self.__dict__
        self._norm.scale = scale = attributes.get("grad_scale")
        if params and (scale is not None or "found_inf" in attributes):
            for slot, name in ((GRAD_SCALE, "grad_scale"), (FOUND_INF, "found_inf")):
                if attributes.get(name) is not None:
                    attach(call, slot, attributes[name])
        return call, clips

    def _grad_square_sum(self, batches: list[Batch]) -> Tensor:
        if zero := self._norm.enclosing_zero():
            # This rank steps only some of the parameters, but it has the gradients of all.
            by_device = defaultdict(list)
            for param in (param for group in zero.param_groups for param in group["params"]):
                if param.grad is not None:
                    by_device[param.device].append(param.grad)
            return added([square_sum(grads) for grads in by_device.values()])
        spreads = [sharded and shards.sharding(sharded[0]) for _, sharded in batches]
        own = [square_sum(call[1]) for call, _ in batches]
        return added(list(map(shards.summed_over_shards, own, spreads)))


class AdamW(Adam, torch.optim.AdamW):
    """`torch.optim.AdamW` on fused kernels; see `Adam`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        state_bits: int = 32,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
            max_grad_norm=max_grad_norm,
            state_bits=state_bits,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


def _is_acceptable(call: Call) -> bool:
    try:
        adam_check(*call)
    except RuntimeError:
        return False
    return True
