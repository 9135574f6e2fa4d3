"""Drop-in modules, named as in torch.nn."""

from catfast.nn import functional
from catfast.nn.bce import BCEWithLogitsLoss

__all__ = ["BCEWithLogitsLoss", "functional"]
