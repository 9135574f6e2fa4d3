"""The cat vs non-cat data set of deeplearning.ai: downloaded once, checked and cached."""

from pathlib import Path

from catfast.errors import CatfastError, OnNotice
from catfast.files import cache_folder

# It has no official address. These two copies are pinned to commits.
MIRRORS = (
    "https://raw.githubusercontent.com/Hiren2002/Logistic-Regression/"
    "a6139a838a0e624f4ab923377df0c5d3386fdf1f/datasets/",
    "https://raw.githubusercontent.com/ridhimagarg/Cat-vs-Non-cat-Deep-learning-implementation/"
    "168940c8f69ee42d7066f3e465a264dba2510119/datasets/",
)
SHA256 = {
    "train_catvnoncat.h5": "fbe56ab67c3ae28d564e3a644189117976d6b31af0a3ce9bb17dbf22908af242",
    "test_catvnoncat.h5": "6a9d39ce52fa85953c5834695b8534a30ed8cfd54971fb2f080b5a24d002b951",
}


def fetch(notice: OnNotice) -> Path:
    """The folder that holds both files. Only a file that is absent or altered is downloaded."""
    import pooch

    folder = cache_folder() / "catvnoncat"
    for name, checksum in SHA256.items():
        path = folder / name
        if not path.is_file() or pooch.file_hash(str(path)) != checksum:
            notice(f"Downloading {name} to {folder}.")
            _download(path, checksum)
    return folder


def _download(path: Path, checksum: str) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    for mirror in MIRRORS:
        try:
            downloader = pooch.HTTPDownloader(timeout=15)
            pooch.retrieve(mirror + path.name, checksum, path.name, path.parent, None, downloader)
            return
        except ValueError:
            cause = "the checksum of what arrived is wrong"
        except OSError as error:
            cause = (
                error.strerror or f"the server is unreachable or refused: {type(error).__name__}"
            )
    raise CatfastError(
        f"Cannot download {path.name} ({cause}). Get {' and '.join(SHA256)} from {MIRRORS[0]} "
        f"and put them in {path.parent}, or give their folder with --data."
    )
