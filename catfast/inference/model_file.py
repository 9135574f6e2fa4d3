"""The saved model: one safetensors file. docs/model-format.md specifies it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import safetensors.numpy

from catfast.errors import CatfastError
from catfast.inference.migrations import from_version_1

_TYPES_OF_1 = (np.float32, np.float64, np.int64, np.bool_)
"""All that a file of version 1 can hold. Its checksum does not cover the types."""


@dataclass(frozen=True)
class Format:
    """Checkpoints use the same container under another name."""

    name: str
    noun: str
    if_damaged: str
    migrations: tuple[Callable[[Any], Any], ...] = ()
    """Each turns a description into that of the next version, from version 1 on."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1


class Description(TypedDict):
    architecture: dict[str, Any]
    input: str
    preprocessing: dict[str, Any]
    classes: dict[str, Any]
    threshold: float
    calibration: dict[str, float]


MODEL = Format("catfast", "model", "Copy it again, or train the model again.", (from_version_1,))


def encode(
    description: Mapping[str, Any], tensors: dict[str, np.ndarray], format: Format = MODEL
) -> bytes:
    text = json.dumps(description, allow_nan=False)
    metadata = {
        "format": format.name,
        "format_version": str(format.version),
        "description": text,
        "sha256": _checksum(text, tensors, format.version),
    }
    return _with_sorted_header(safetensors.numpy.save(tensors, metadata))


def decode(path: Path, format: Format = MODEL) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        content = path.read_bytes()
        tensors = safetensors.numpy.load(content)
    except OSError as error:
        raise CatfastError(
            f"Cannot read the {format.noun} {path}: {error.strerror}. Give a .safetensors file "
            "that training wrote."
        ) from None
    except (safetensors.SafetensorError, KeyError) as error:  # KeyError: a type NumPy lacks.
        raise damaged(path, f"or is not a {format.noun} file ({error})", format) from None
    metadata = _header(content).get("__metadata__") or {}
    version = metadata.get("format_version", "")
    if metadata.get("format") != format.name or not re.fullmatch("[1-9][0-9]*", version):
        raise CatfastError(
            f"{path} is not a catfast {format.noun}. Give a file that training wrote."
        )
    if int(version) > format.version:
        raise CatfastError(
            f"{path} has format version {version}, which is newer than this catfast reads "
            f"({format.version}). Upgrade catfast."
        )
    text = metadata.get("description", "")
    if metadata.get("sha256") != _checksum(text, tensors, int(version)):
        raise damaged(path, "(its checksum is wrong)", format)
    if version == "1" and any(tensor.dtype not in _TYPES_OF_1 for tensor in tensors.values()):
        raise damaged(path, "(a tensor has the wrong type)", format)
    description = json.loads(text)
    for migrate in format.migrations[int(version) - 1 :]:
        description = migrate(description)
    return description, tensors


def damaged(path: Path, detail: str, format: Format = MODEL) -> CatfastError:
    return CatfastError(f"{path} is damaged {detail}. {format.if_damaged}")


def _checksum(text: str, tensors: dict[str, np.ndarray], version: int) -> str:
    digest = hashlib.sha256(text.encode())
    if version > 1:
        layout = [[tensors[name].dtype.name, tensors[name].shape] for name in sorted(tensors)]
        digest.update(json.dumps([version, layout]).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _header(content: bytes) -> dict[str, Any]:
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def _with_sorted_header(content: bytes) -> bytes:
    """safetensors orders the metadata at random, but equal models should be equal files."""
    length = int.from_bytes(content[:8], "little")
    header = json.dumps(_header(content), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + content[8 + length :]
