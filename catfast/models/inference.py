"""Running a model over any number of examples in bounded memory."""

import math

import torch
from torch import Tensor, nn

from catfast.data.disk import DiskPixels, blocks
from catfast.models.pretrained import Backbone

# About forty 64 x 64 colour pictures: on a CPU their activations still fit in the cache.
_VALUES_A_BATCH = 2**19


@torch.no_grad()
def predict_logits(module: nn.Module, inputs: Tensor | DiskPixels) -> Tensor:
    """The module's outputs in eval mode, computed on its device and returned on the CPU."""
    device = next(module.parameters()).device
    enlarged = [3 * part.side**2 for part in module.modules() if isinstance(part, Backbone)]
    values_an_example = max([math.prod(inputs.shape[1:]), *enlarged])
    values_a_batch = _VALUES_A_BATCH * (1 if device.type == "cpu" else 16)
    was_training = module.training
    module.eval()
    try:
        length = max(1, values_a_batch // values_an_example)
        for index, batch in enumerate(blocks(inputs, length)):
            output = module(torch.as_tensor(batch).to(device))
            # Small results kept between each batch's large blocks would stop malloc reusing those.
            if index == 0:
                outputs = output.new_empty(len(inputs), *output.shape[1:])
            outputs[index * length : (index + 1) * length] = output
        return outputs.cpu()
    finally:
        module.train(was_training)
