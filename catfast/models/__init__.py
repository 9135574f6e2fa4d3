"""The models: each maps a batch of examples to one logit an example.

Images are uint8 (N, H, W, C) with one or three channels; tables are float32 (N, D).
"""

from catfast.models.architecture import KINDS, Architecture

__all__ = ["KINDS", "Architecture"]
