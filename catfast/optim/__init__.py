"""Drop-in optimizers, named as in torch.optim."""

from catfast.optim.adam import Adam, AdamW

__all__ = ["Adam", "AdamW"]
