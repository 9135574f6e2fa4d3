"""The operators under `torch.ops.catfast`, with their autograd and plain-PyTorch forms."""
