"""Running a model over any number of examples in bounded memory."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from catfast.data.disk import blocks
from catfast.data.sparse import SparseRows
from catfast.models.base import Block, Model, Rows, as_tensor

# About forty 64 x 64 colour pictures: on a CPU their activations still fit in the cache.
_VALUES_A_BATCH = 2**19


@torch.no_grad()
def predict_logits(module: nn.Module, inputs: Rows) -> Tensor:
    """The module's outputs in eval mode, computed on its device and returned on the CPU."""
    device = next(module.parameters()).device
    enlarged = [part.values_an_example for part in module.modules() if isinstance(part, Block)]
    stored = inputs.cells_a_row if isinstance(inputs, SparseRows) else math.prod(inputs.shape[1:])
    values_an_example = max([1, stored, *enlarged])
    values_a_batch = _VALUES_A_BATCH * (1 if device.type == "cpu" else 16)
    length = max(1, values_a_batch // values_an_example)
    with _predicting(module, device):
        for index, batch in enumerate(blocks(inputs, length)):
            output = module(as_tensor(batch).to(device))
            # Small results kept between each batch's large blocks would stop malloc reusing those.
            if index == 0:
                outputs = output.new_empty(len(inputs), *output.shape[1:])
            outputs[index * length : (index + 1) * length] = output
    return outputs.cpu()


def find_evidence(model: Model, inputs: Tensor, is_positive: Tensor) -> Tensor:
    """`Model.evidence` for a few inputs, in eval mode, on the CPU."""
    device = next(model.parameters()).device
    signs = 2 * is_positive.to(device, torch.float32) - 1
    with _predicting(model, device), torch.enable_grad():
        return model.evidence(inputs.to(device), signs).detach().cpu()


@contextmanager
def _predicting(module: nn.Module, device: torch.device) -> Iterator[None]:
    """In eval mode and, on a GPU, without TF32, which would not give the CPU's answers."""
    backends: Any = torch.backends
    # Each of these inherits from those before it. Changing only the ones that differ keeps it so.
    levels = (backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul)
    with ExitStack() as stack:
        stack.callback(module.train, module.training)
        module.eval()
        for level in levels if device.type == "cuda" else ():
            if level.fp32_precision != "ieee":
                stack.callback(setattr, level, "fp32_precision", level.fp32_precision)
                level.fp32_precision = "ieee"
        yield
