"""Drop-in optimizers, named as in torch.optim."""

from catfast.optim.adam import Adam, AdamW
from catfast.optim.sparse_adam import SparseAdam

__all__ = ["Adam", "AdamW", "SparseAdam"]
