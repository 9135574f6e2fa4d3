"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="A .safetensors file that training wrote.")
]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="A probability above this is positive. [default: the model's]"),
]
Device = Annotated[str, Option(metavar="NAME", help="Where to compute: auto, cpu, cuda or cuda:N.")]
MemoryBudget = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="The memory that pictures may take, such as 2GB; more of them stream from disk. "
        "[default: half the computer's]",
    ),
]
Label = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Tables: the answer's column, by name or zero-based position."),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Tables: the text encoding. [default: utf-8]")
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="Tables: the sheet, by name or zero-based position.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Tables: whether a row names the columns."),
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="Tables: the decimal mark, where it is in doubt.")
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="Tables: a text that stands for a missing value. Repeatable."),
]
