"""The options of running a model."""

import re
from typing import Annotated

from catfast.options import Option, Rule

DEVICE = Rule("auto, cpu, cuda or cuda:N", lambda d: re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(d)))
PROBABILITY = Rule("a probability from 0 to 1", lambda threshold: 0 <= threshold <= 1)

Device = Annotated[object, Option("NAME", f"Where to compute: {DEVICE.must_be}.", DEVICE, str)]
Threshold = Annotated[
    float | None, Option("P", "A probability above this is positive. [default: the model's]")
]
