"""Lists of tensors that stay with the operators from call to call.

Handing a tensor to an operator takes longer than updating a thousand of its elements.
"""

import weakref

from torch import Tensor

from catfast.ops.library import operator
from catfast.ops.native import native

FEWEST_HELD = 24  # fewer are handed over sooner than they are compared
# Tensors that their owner drops stay held until its next call, so they must be small.
_MOST_BYTES = 2**26

hold = operator("hold", lambda tensors: 0, lambda tensors: 0)


class Held:
    """`key` stands for the tensors in a call. It is 0 where holding them would not pay."""

    def __init__(self, tensors: list[Tensor]) -> None:
        is_small = sum(tensor.nbytes for tensor in tensors) <= _MOST_BYTES
        self.key = hold(tensors) if is_small else 0
        self._count, self._device = len(tensors), tensors[0].device
        self._tensors = tensors if self.key else []
        if self.key:
            weakref.finalize(self, native.release_held, self.key).atexit = False

    @staticmethod
    def of(tensors: list[Tensor], earlier: "Held | None") -> "Held":
        """`earlier`, if it still stands for these tensors."""
        is_like = earlier and (len(tensors), tensors[0].device) == (earlier._count, earlier._device)
        if earlier and is_like and native.starts_with_same(tensors, earlier._tensors):
            return earlier
        return Held(tensors)
