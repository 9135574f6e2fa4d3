"""Drop-in modules, named as in torch.nn."""

from catfast.nn import functional
from catfast.nn.bce import BCEWithLogitsLoss
from catfast.nn.conv_pool import ConvPool2d
from catfast.nn.pool_norm import PoolNormReLU

__all__ = ["BCEWithLogitsLoss", "ConvPool2d", "PoolNormReLU", "functional"]
