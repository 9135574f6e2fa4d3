"""Reading class folders, against torchvision's ImageFolder with a worker for each core."""

import os

import numpy as np
import pytest
import torch
from PIL import Image

from catfast.data.options import ReadOptions
from catfast.data.pictures.folders import read_folder

torchvision = pytest.importorskip("torchvision")


def write_photos(root, count, size, suffix):
    """Soft shapes under fine grain, which as JPEG take the 2 bits a pixel of a phone's photos."""
    random = np.random.default_rng(0)
    paths = []
    for label in ("cat", "other"):
        (root / label).mkdir()
        shapes = Image.fromarray(random.integers(20, 235, (12, 16, 3), dtype=np.uint8))
        grain = random.integers(0, 12, (*size[::-1], 1), dtype=np.uint8)
        pixels = np.asarray(shapes.resize(size, Image.Resampling.BILINEAR)) + grain
        paths.append(root / label / f"0{suffix}")
        Image.fromarray(pixels).save(paths[-1], quality=90)
    for index in range(2, count):
        os.link(paths[index % 2], paths[index % 2].with_stem(str(index)))


def image_folder(root, decoder, side):
    from torchvision.transforms import v2

    if decoder == "Pillow":
        options = {"transform": v2.Compose([v2.Resize((side, side)), v2.PILToTensor()])}
    else:
        options = {
            "loader": lambda path: torchvision.io.decode_image(path, "RGB"),
            "transform": v2.Resize((side, side)),
        }
    photos = torchvision.datasets.ImageFolder(root, **options)
    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    batch = min(256, max(1, len(photos) // (4 * max(workers, 1))))
    loader = torch.utils.data.DataLoader(photos, batch, num_workers=workers)
    return torch.cat([pixels for pixels, _ in loader]).permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(
    ("count", "size", "suffix"),
    [
        (16, (4032, 3024), ".jpg"),
        (600, (500, 375), ".jpg"),
        pytest.param(100, (500, 375), ".png", marks=pytest.mark.long),
        (4000, (32, 32), ".png"),
        pytest.param(20_000, (32, 32), ".jpg", marks=pytest.mark.long),
    ],
    ids=str,
)
def test_class_folders(compare, tmp_path, count, size, suffix):
    write_photos(tmp_path, count, size, suffix)
    side = min(64, max(size))
    candidates = {
        "catfast": lambda: read_folder(tmp_path, ReadOptions()).inputs.pixels,
        "ImageFolder, Pillow": lambda: image_folder(tmp_path, "Pillow", side),
        "ImageFolder, decode_image": lambda: image_folder(tmp_path, "torchvision", side),
    }
    ours, *theirs = (read().astype(float) for read in candidates.values())
    assert all(np.abs(ours - pixels).mean() < 1 for pixels in theirs)
    work = f"{count:,} {suffix[1:].upper()} photos of {size[0]} x {size[1]}"
    compare(work, candidates, rounds=3, warm_up=False)
