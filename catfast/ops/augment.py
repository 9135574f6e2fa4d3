"""The kernel for the trainer's augmentation. csrc/jobs/augment.h gives the arguments."""

import torch

from catfast.ops.library import operator

augment = operator("augment", lambda images, *_: torch.empty_like(images, dtype=torch.float32))
