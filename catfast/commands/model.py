"""catfast export and catfast info"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from catfast.commands.options import ModelFile
from catfast.commands.text import say, say_classes
from catfast.errors import CatfastError


def export(
    model: ModelFile,
    target: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Where to write it. [default: MODEL with .onnx]"),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="The same as FILE.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Write an image model as ONNX."""
    from catfast.inference.classifier import load

    classifier = load(model)
    path = target or out or model.with_suffix(".onnx")
    if path.exists() and (not overwrite or path.samefile(model)):
        raise CatfastError(f"{path} exists. Choose another file, or add --overwrite.")
    classifier.export_onnx(path)
    shape = ", ".join(map(str, classifier.preprocessing.shape))
    say(f"Wrote {path}: uint8 pixels (N, {shape}) in, probability (N,) out")
    say_classes(classifier.classes.names)


def info(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="Describe this saved model instead.")
    ] = None,
) -> None:
    """Show the versions, the instruction set, and why CUDA is or is not in use."""
    from catfast.inference.classifier import load
    from catfast.ops.info import describe

    facts = load(model).describe() if model else describe()
    width = max(map(len, facts)) + 1
    for name, value in facts.items():
        say(f"{name + ':':{width}} {value}")
