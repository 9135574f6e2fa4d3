"""The folder that receives a run's files."""

import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from catfast.errors import CatfastError
from catfast.files import remove_torn, write_atomically
from catfast.models import KINDS
from catfast.training.checkpoints import FILE_NAME as CHECKPOINT

RUN_FILES = (
    *(f"{kind}.safetensors" for kind in KINDS),
    "report.html",
    "predictions.csv",
    "metrics.json",
)
_LOCK, _PROBE = ".catfast.lock", ".catfast.probe"


def new_folder(parent: Path) -> Path:
    """Make a folder named after the time, which no other run has."""
    stamp = time.strftime("%Y-%m-%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = parent / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        with _explaining(folder):
            parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                break
    return folder


@contextmanager
def claim(folder: Path | None, overwrite: bool, resume: bool = False) -> Iterator[Path]:
    """Hold a folder for one run, having made sure that it can be written.

    None makes a new one or, to resume, takes the latest under runs/ that holds a checkpoint.
    """
    if folder is None and resume:
        unfinished = Path("runs").glob(f"*/{CHECKPOINT}")
        latest = max(unfinished, key=lambda path: path.stat().st_mtime, default=None)
        folder = latest and latest.parent
    with _explaining(folder or Path("runs")):
        existed = folder is not None and folder.exists()
        folder = folder or new_folder(Path("runs"))
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK, timeout=0)
        lock.acquire()
    try:
        _refuse_earlier_run(folder, overwrite, resume)
        remove_torn(folder, (*RUN_FILES, CHECKPOINT, _PROBE))
        # The lock itself is empty, so it says nothing about a full disk.
        write_atomically({folder / _PROBE: bytes(4096)})
        yield folder
    finally:
        for name in (_PROBE, _LOCK):
            with suppress(OSError):
                (folder / name).unlink()
        lock.release()
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def _refuse_earlier_run(folder: Path, overwrite: bool, resume: bool) -> None:
    earlier = [name for name in RUN_FILES if (folder / name).exists()]
    unfinished_run = (folder / CHECKPOINT).exists()
    if unfinished_run and not (overwrite or resume):
        raise CatfastError(
            f"{folder} holds an unfinished run. Add --resume to go on with it, or --overwrite "
            "to start again."
        )
    resumable = resume and (unfinished_run or "metrics.json" in earlier)
    if earlier and not (overwrite or resumable):
        raise CatfastError(
            f"{folder} holds an earlier run ({', '.join(earlier)}). Choose another --out, or "
            "add --overwrite."
        )


def write_run(folder: Path, files: Mapping[str, bytes]) -> None:
    write_atomically({folder / name: content for name, content in files.items()})
    # A model of the run that was overwritten would pass for one of this run.
    for name in RUN_FILES:
        if name not in files:
            (folder / name).unlink(missing_ok=True)


@contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise CatfastError(f"Another run is writing to {folder}. Choose another --out.") from None
    except OSError as error:
        raise CatfastError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another --out."
        ) from None
