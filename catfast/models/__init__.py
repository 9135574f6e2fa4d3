"""The models: each maps a batch of examples to one logit an example.

Images are uint8 (N, H, W, C) with one or three channels; tables are float32 (N, D).
"""

from catfast.models.architecture import KINDS, Architecture, Kind
from catfast.models.factory import build, plain_torch
from catfast.models.inference import predict_logits
from catfast.models.logistic import logistic_weights
from catfast.models.summary import Layer, summarise

__all__ = [
    "KINDS",
    "Architecture",
    "Kind",
    "Layer",
    "build",
    "logistic_weights",
    "plain_torch",
    "predict_logits",
    "summarise",
]
