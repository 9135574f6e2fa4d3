"""Replaying a training step as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

_EAGER_CALLS = 3


class GraphReplay:
    """Has the effect of calling one function again and again; soon, by replaying a graph.

    The function takes CUDA tensors of fixed shapes, leaves its results in tensors that it
    already has, and never waits for the device. The eager calls that capture needs first (to
    load kernels and create the optimizer's state) are real steps, so nothing has to be undone.
    """

    def __init__(self) -> None:
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.arguments: list[Tensor] = []

    def __call__(self, function: Callable[..., None], *arguments: Tensor) -> None:
        # Keeping a method of our owner would make a cycle, and the garbage collector might then
        # destroy this graph in the middle of a later capture, which CUDA forbids.
        self.calls += 1
        if self.calls == 1:
            self.arguments = [torch.empty_like(argument) for argument in arguments]
        for fixed, argument in zip(self.arguments, arguments, strict=True):
            fixed.copy_(argument)

        if self.calls <= _EAGER_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                function(*self.arguments)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == _EAGER_CALLS + 1:
            # Capture records the work without doing it, so this call needs its replay too.
            # By default it would also forbid other threads to allocate, as a data loader's do.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                function(*self.arguments)
        self.graph.replay()
