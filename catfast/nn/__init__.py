"""Drop-in modules, named as in torch.nn."""

from catfast.nn import functional
from catfast.nn.bce import BCEWithLogitsLoss
from catfast.nn.pool_norm import PoolNormReLU

__all__ = ["BCEWithLogitsLoss", "PoolNormReLU", "functional"]
