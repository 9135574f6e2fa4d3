"""Time and peak memory of the train command as the data grows, and as it streams. Linux only.

python -m benchmarks.scale [streaming_hdf5] [streaming_photos] [pictures] [flat] [tables]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from benchmarks.test_commands import write_table
from catfast.files import cache_folder

COUNT = 12_000
BUDGET = ("--memory-budget", f"{COUNT * 64 * 64 * 3 / 4e6}MB")
"""A quarter of COUNT pictures."""

# getrusage would count the memory of this script, which the command's process starts out as.
TRAIN_AND_SHOW_MEMORY = """
import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("catfast.train", run_name="__main__")
"""


def train(data, *options):
    """The command's seconds, its peak memory in MB, each model's seconds, and the weights."""
    out = data.parent / "run"
    arguments = ["--data", data, "--out", out, "--overwrite", "--device", "cpu", *options]
    started = time.perf_counter()
    command = [sys.executable, "-c", TRAIN_AND_SHOW_MEMORY, *map(str, arguments)]
    output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    figures = {
        "seconds": time.perf_counter() - started,
        "peak MB": int(output.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6,
    }
    models = json.loads((out / "metrics.json").read_text())["models"]
    figures |= {f"{name} seconds": model["seconds"] for name, model in models.items()}
    return figures, [(out / f"{name}.safetensors").read_bytes() for name in models]


def show(title, *runs):
    medians = (f"{statistics.median(run[key] for run in runs):,.2f} {key}" for key in runs[0])
    print(f"{title}: {', '.join(medians)}", flush=True)


def write_hdf5(path, count, **layout):
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["y"] = np.arange(count) % 2
        x = file.create_dataset("x", (count, 64, 64, 3), "u1", **layout)
        for start in range(0, count, 1200):
            x[start : start + 1200] = random.integers(0, 256, (1200, 64, 64, 3), dtype=np.uint8)
    return path


def write_photos(root, count):
    random = np.random.default_rng(0)
    for index in range(count):
        (folder := root / str(index % 2)).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (12, 16, 3), dtype=np.uint8))
        coarse.resize((160, 120), Image.Resampling.NEAREST).save(folder / f"{index}.jpg")
    return root


def take_turns(title, data, *options, rounds):
    held, streamed = [], []
    for _ in range(rounds):
        held.append(train(data, *options))
        streamed.append(train(data, *options, *BUDGET))
        assert held[-1][1] == streamed[-1][1], "streaming changed the weights"
    show(f"{title}, in memory", *(figures for figures, _ in held))
    show(f"{title}, streamed", *(figures for figures, _ in streamed))


def streaming_hdf5(folder):
    data = write_hdf5(folder / "a.h5", COUNT)
    take_turns("HDF5, cnn", data, "--model", "cnn", "--epochs", 1, rounds=3)
    take_turns("HDF5, lr", data, "--model", "lr", "--epochs", 30, rounds=3)


def streaming_photos(folder):
    take_turns("Photos", write_photos(folder / "photos", COUNT), "--epochs", 1, rounds=3)


def pictures(folder):
    for count in (COUNT // 10, COUNT):
        for name, write in (("a.h5", write_hdf5), ("photos", write_photos)):
            show(f"{count:,} in {name}", train(write(folder / name, count), "--epochs", 1)[0])


def flat(folder):
    for count in (COUNT, 10 * COUNT):
        for chunks in (None, (100, 64, 64, 3)):
            data = write_hdf5(folder / "a.h5", count, chunks=chunks)
            figures, _ = train(data, "--model", "lr", "--epochs", 1, *BUDGET)
            show(f"{count:,} streamed, chunks {chunks}", figures)


def tables(folder):
    for rows, numbers in ((100_000, 20), (1_000_000, 20), (2_000, 500), (2_000, 5_000)):
        table = write_table(folder / "a.csv", rows, numbers)
        title = f"{rows:,} x {numbers + 5:,}, {table.stat().st_size / 1e6:,.0f} MB"
        show(title, train(table, "--label", "y")[0])


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (streaming_hdf5, streaming_photos, pictures, flat, tables)
    }
    cache_folder().mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
            parts[name](Path(scratch))
