"""Where catfast keeps files, and writing them so that a failure leaves earlier ones intact."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from catfast.errors import CatfastError


def cache_folder() -> Path:
    if chosen := os.environ.get("CATFAST_CACHE"):
        return Path(chosen)
    import pooch

    return pooch.os_cache("catfast")


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are safely on disk."""
    staged = {path: path.with_name(f".{path.name}.{os.getpid()}.part") for path in contents}
    try:
        for path, content in contents.items():
            with staged[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in contents:
            staged[path].replace(path)
    except OSError as error:
        raise CatfastError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another place."
        ) from None
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def remove_torn(folder: Path, names: Collection[str]) -> None:
    """Remove what a killed `write_atomically` left of the files with these names, and no more."""
    for path in folder.glob(".*.part"):
        if (staged := re.fullmatch(r"\.(.+)\.\d+\.part", path.name)) and staged[1] in names:
            path.unlink()
