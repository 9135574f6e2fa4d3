"""Small data sets that the tests make for themselves."""

import csv
import io
import random
import struct
import zlib

import numpy as np
from PIL import Image

from catfast.data.dataset import prepare
from catfast.data.options import ReadOptions


def read(data, test_data=None, *, positive=None, test=0.2, validation=0.1, seed=0, **reading):
    """The prepared data set, and the notices given on the way."""
    notices = []
    options = ReadOptions(notice=notices.append, **reading)
    shares = {"test": test, "validation": validation}
    return prepare(data, test_data, options, positive=positive, shares=shares, seed=seed), notices


def features(dataset, part="train"):
    return dataset.preprocessing.transform(
        dataset.parts[part].inputs, ReadOptions(notice=lambda _: None)
    )


def customers(count=80, seed=0):
    """A header and rows of text. Those who earn more, and those in the north, tend to buy."""
    draw = random.Random(seed)
    rows = [["customer_id", "name", "age", "income", "region", "bought"]]
    for index in range(count):
        income = round(draw.uniform(1000, 9000), 2)
        region = draw.choice(["north", "south", "Zürich"])
        bought = income + 2000 * (region == "north") + draw.gauss(0, 800) > 5500
        age = "" if index % 9 == 4 else str(draw.randint(18, 80))
        name = f"{draw.choice(['Elder', 'Younger'])}, N{index}"
        rows.append([str(700 + 3 * index), name, age, str(income), region, ["no", "yes"][bought]])
    return rows


def messages(count=200, script="abcdefghijklmnop", length=8, seed=0):
    """Texts of made-up words, and their labels. Spam has "prize" among them, and ham "lunch"."""
    draw = random.Random(seed)
    words = ["".join(draw.choices(script, k=draw.randint(3, 6))) for _ in range(300)]
    labels = [draw.choice(["ham", "ham", "spam"]) for _ in range(count)]
    texts = [draw.choices(words, k=length - 1) for _ in labels]
    for text, label in zip(texts, labels, strict=True):
        text.insert(draw.randrange(length), "prize" if label == "spam" else "lunch")
    return list(map(" ".join, texts)), labels


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def write_csv(path, rows):
    path.write_text(rows if isinstance(rows, str) else as_csv(rows), "utf-8", newline="")
    return path


def pictures(count=40, side=16, seed=0):
    """Noise, in which every other picture has a bright upper half."""
    pixels = np.random.default_rng(seed).integers(0, 128, (count, side, side, 3), dtype=np.uint8)
    labels = np.arange(count) % 2
    pixels[labels == 1, : side // 2] += 120
    return pixels, labels


def write_folders(root, classes=("non-cat", "cat"), count=24, seed=0):
    for index, (pixels, label) in enumerate(zip(*pictures(count, seed=seed), strict=True)):
        (root / classes[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / classes[label] / f"{index}.png")
    return root


def scene(width=300, height=200):
    """A smooth colour picture with no symmetry."""
    coarse = np.random.default_rng(1).integers(0, 256, (5, 7, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def photos(count, side=32):
    """Different smooth pictures, with detail at about the scale that photos have."""
    coarse = np.random.default_rng(0).integers(0, 256, (count, 9, 9, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(each).resize((side, side)) for each in coarse])


def chunk(content):
    """Of a PNG file, from its type and data."""
    return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
