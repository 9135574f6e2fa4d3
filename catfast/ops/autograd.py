"""How the fused operators meet autograd, torch.compile, torch.func and the exporters.

Each has two forms that take the same arguments: one on the kernels, and one in plain PyTorch for
whatever kernels cannot serve.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from catfast.ops.library import LIBRARY, has_kernels
from catfast.ops.private import is_batched_gradient, is_exporting, is_plainly_eager, is_transformed

Form = Callable[..., Tensor]

_ORDINARY = (Tensor, torch.nn.Parameter)


def holds_its_data(tensor: Any) -> bool:
    """False for a proxy, and for a subclass that takes over dispatch."""
    return getattr(type(tensor), "__torch_dispatch__", None) is Tensor.__torch_dispatch__


def differentiable(schema: str, fused: Form, plain: Form) -> Form:
    """Defines a differentiable operator, and returns a function that calls its right form.

    In eager mode that function skips the dispatcher, which would add a fifth to a small call. A
    graph that is traced or exported gets the plain form, so that it runs without catfast.
    """

    def on_any_device(input: Tensor, *rest: Any) -> Tensor:
        return (fused if not is_exporting() and has_kernels(input) else plain)(input, *rest)

    name = LIBRARY.define(schema)
    LIBRARY.impl(name, on_any_device, "CompositeImplicitAutograd")
    compiled = getattr(torch.ops.catfast, name).default

    def call(input: Tensor, other: Tensor, *rest: Any) -> Tensor:
        if is_compiling():
            return (plain if is_exporting() or is_transformed() else compiled)(input, other, *rest)
        is_ordinary = type(input) in _ORDINARY and type(other) in _ORDINARY
        is_readable = is_ordinary or (holds_its_data(input) and holds_its_data(other))
        if is_readable and is_plainly_eager() and has_kernels(input):
            return fused(input, other, *rest)
        return plain(input, other, *rest)

    return call


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its 2 µs of support for torch.func, which takes the plain form."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def wants_grad(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and is_grad_enabled()


def is_known_to_be_one(upstream: Tensor) -> bool:
    """Whether the gradient is 1, if that can be seen without waiting for a device."""
    return type(upstream) is Tensor and upstream.is_cpu and upstream.item() == 1


def needs_plain_backward(upstream: Tensor) -> bool:
    """Whether this backward pass is itself being differentiated or batched."""
    return is_grad_enabled() or is_batched_gradient(upstream) or is_transformed()


def is_constant(upstream: Tensor) -> bool:
    """Whether kernels can read this gradient, and no derivative is taken through it."""
    return not (upstream.requires_grad or is_batched_gradient(upstream) or is_transformed())


def plain_backward(
    plain: Form, tensors: Sequence[Any], wanted: Sequence[bool], upstream: Tensor
) -> list[Tensor | None]:
    """The `wanted` gradients of `plain(*tensors)`, by operations that torch knows."""
    create_graph = is_grad_enabled()
    with torch.enable_grad():
        # Views keep the derivatives partial where one argument depends on another.
        views: list[Any] = [each if each is None else each.view_as(each) for each in tensors]
        result = plain(*views)
    variables = [view for view, needed in zip(views, wanted, strict=False) if needed]
    grads = iter(torch.autograd.grad(result, variables, upstream, create_graph=create_graph))
    return [next(grads) if needed else None for needed in wanted]
