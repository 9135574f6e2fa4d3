"""Pictures beyond the memory budget give what they give in memory."""

import json
import os
import resource
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import catfast
from catfast.data import limits
from catfast.data.disk import DiskPixels, blocks
from catfast.data.options import ReadOptions
from catfast.errors import CatfastError
from tests.data.samples import features, pictures, read, scene, write_folders

pytestmark = [
    pytest.mark.usefixtures("cache"),
    pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning"),
]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")

X, Y = pictures(60)
X[40:50] = X[:10]
X[:8] //= 200  # On their own, the first blocks would pass for pixels from 0 to 1.


@pytest.fixture
def small_blocks(monkeypatch):
    # disk comes last, or a module that is first imported here would keep the small size.
    for module in ("pictures.novelty", "pictures.pixels", "pictures.preprocessing", "disk"):
        monkeypatch.setattr(f"catfast.data.{module}.BLOCK_BYTES", 3000)
    monkeypatch.setattr("catfast.data.disk._AHEAD_BYTES", 10_000)


def hdf5(folder, x=X, userblock_size=None, **layout):
    with h5py.File(folder / "a.h5", "w", userblock_size=userblock_size) as file:
        file["y"] = np.arange(len(x)) % 2
        file.create_dataset("x", data=x, **layout)
    return folder / "a.h5"


def npz(folder, x=X):
    np.savez_compressed(folder / "a.npz", x=x, y=np.arange(len(x)) % 2)
    return folder / "a.npz"


def photos(folder):
    """With a damaged file, and a JPEG beside its lossless copy in another part."""
    for part, seed in (("train", 0), ("test", 1)):
        write_folders(folder / "photos" / part, count=40, seed=seed)
    (folder / "photos/train/cat/1a.jpg").write_bytes(b"nothing")
    scene().save(folder / "photos/train/cat/scene.jpg")
    with Image.open(folder / "photos/train/cat/scene.jpg") as image:
        image.save(folder / "photos/test/cat/scene.png")
    return folder / "photos"


SOURCES = {
    "hdf5": hdf5,
    "user block": lambda folder: hdf5(folder, userblock_size=1024),
    "grey": lambda folder: hdf5(folder, X[..., 0]),
    "compressed": lambda folder: hdf5(folder, chunks=(7, 8, 8, 1), compression="gzip"),
    "one chunk": lambda folder: hdf5(folder, chunks=X.shape),
    "floats": lambda folder: hdf5(folder, X.astype(">f4")),
    "channels first": lambda folder: hdf5(folder, X.transpose(0, 3, 1, 2)),
    "alpha": lambda folder: hdf5(folder, X[..., [0, 1, 2, 0]]),
    "npz": npz,
    "npz of floats": lambda folder: npz(folder, X / 255),
    "npz by columns": lambda folder: npz(folder, np.asfortranarray(X)),
    "arrays": lambda _: (X, Y),
    "photos": photos,
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("image_size", [None, 12])
@pytest.mark.parametrize("source", SOURCES)
def test_the_same_splits_and_pixels(tmp_path, source, image_size):
    data = SOURCES[source](tmp_path)
    held, notices = read(data, image_size=image_size)
    assert not any("stream" in notice for notice in notices)
    streamed, notices = read(data, image_size=image_size, memory_budget=0)
    assert "Pictures stream from disk" in notices[0]
    assert (streamed.skipped, streamed.shared) == (held.skipped, held.shared)
    assert len(held.shared) == len(held.skipped) == (source == "photos")
    for part in held.parts:
        assert isinstance(features(streamed, part), DiskPixels)
        assert np.array_equal(features(streamed, part), features(held, part))
        assert np.array_equal(streamed.targets[part], held.targets[part])


@pytest.mark.usefixtures("small_blocks")
def test_the_scale_of_pixels_is_that_of_the_whole_set(tmp_path):
    dataset, _ = read(hdf5(tmp_path, X.astype("f4")), test=0, validation=0, memory_budget=0)
    assert np.array_equal(features(dataset), X)


def test_plain_hdf5_needs_no_cache(tmp_path, cache):
    assert isinstance(features(read(hdf5(tmp_path), memory_budget=0)[0]), DiskPixels)
    assert not cache.exists()


def test_the_parts_share_the_budget(tmp_path):
    dataset, _ = read(npz(tmp_path), hdf5(tmp_path), memory_budget=2.5 * X.nbytes)
    assert isinstance(features(dataset, "train"), np.ndarray)
    assert isinstance(features(dataset, "test"), DiskPixels)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("source", ["hdf5", "photos"])
def test_the_same_models_scores_and_digests(tmp_path, source):
    data = SOURCES[source](tmp_path)
    options = {"epochs": 2, "batch_size": 8, "device": "cpu"}
    held = catfast.fit(data, out=tmp_path / "held", **options)
    streamed = catfast.fit(data, out=tmp_path / "streamed", memory_budget=0, **options)
    assert streamed.metrics["run"] == held.metrics["run"]
    for name, model in held.models.items():
        assert streamed.models[name].to_bytes() == model.to_bytes()
        assert streamed.metrics["models"][name]["test"] == held.metrics["models"][name]["test"]
        assert model.evaluate(data, memory_budget=0) == model.evaluate(data)
    held_pictures, streamed_pictures = (
        [piece.partition('"')[0] for piece in path.read_text().split("base64,")[1:]]
        for path in (held.folder / "report.html", streamed.folder / "report.html")
    )
    assert held_pictures
    assert streamed_pictures == held_pictures


def test_the_same_pretrained_model(tmp_path):
    timm = pytest.importorskip("timm")
    from safetensors.torch import save_file

    network = timm.create_model("test_resnet")
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_resnet", "pretrained_cfg": network.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = {"backbone": str(tmp_path), "optimizer": "lbfgs", "device": "cpu"}
    data = photos(tmp_path)
    held, streamed = (
        catfast.fit(data, "pretrained", memory_budget=budget, **options) for budget in (None, 0)
    )
    assert streamed.best.preprocessing.shape == (224, 224, 3)
    assert streamed.best.to_bytes() == held.best.to_bytes()


def test_prediction_from_a_file(tmp_path):
    model = catfast.fit((X[..., 0], Y), "lr", epochs=1, image_size=12, device="cpu").best
    streamed = model.predict_proba(hdf5(tmp_path), memory_budget=0)
    assert np.array_equal(streamed, model.predict_proba(X))


@pytest.mark.parametrize("write", [hdf5, npz, lambda *args: hdf5(*args, compression="lzf")])
def test_the_pixels_are_never_all_in_memory(tmp_path, write):
    x = np.zeros((600, 192, 192, 3), np.uint8)
    x[:, 0, 0, 0] = np.arange(600) % 256
    data = write(tmp_path, x)
    tracemalloc.start()
    try:
        dataset, _ = read(data, memory_budget=x.nbytes // 4)
        assert sum(map(len, blocks(features(dataset)))) == dataset.count("train")
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 4
    finally:
        tracemalloc.stop()


def test_lbfgs_is_refused(tmp_path):
    with pytest.raises(CatfastError, match=r"lbfgs needs all the pictures.*Raise --memory-budget"):
        catfast.fit(hdf5(tmp_path), "lr", optimizer="lbfgs", memory_budget=0)


@pytest.mark.parametrize("size", [100, None], ids=["truncated", "rewritten"])
def test_a_file_that_changes_during_the_run(tmp_path, size):
    path = hdf5(tmp_path)
    os.utime(path, (0, 0))
    dataset, _ = read(path, memory_budget=0)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(CatfastError, match=r"a\.h5 changed during the run"):
        np.asarray(features(dataset))


def test_rows_past_the_end_and_failed_reads(tmp_path):
    pixels = features(read(hdf5(tmp_path), memory_budget=0)[0])
    with pytest.raises(CatfastError, match="changed during the run"):
        pixels.file.read(np.arange(10 * len(X)))
    with pytest.raises(CatfastError, match=r"Cannot read .*a\.h5: Invalid argument"):
        pixels.file.read(np.array([-(10**6)]))


def test_a_damaged_chunk_is_not_blamed_on_the_cache(tmp_path):
    path = hdf5(tmp_path, chunks=(7, 16, 16, 3), compression="gzip")
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((49, 0, 0, 0), b"damaged")
    with pytest.raises(CatfastError, match=r"Cannot read .*a\.h5: it is truncated, damaged"):
        read(path, memory_budget=0)


def test_a_disk_that_fills_up(tmp_path, cache):
    data = npz(tmp_path)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (X.nbytes // 2, before[1]))
    try:
        with pytest.raises(CatfastError, match=r"Cannot write the cache.*Set CATFAST_CACHE"):
            read(data, memory_budget=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(cache.iterdir())


@on_linux
def test_a_cache_in_memory_is_named(monkeypatch):
    if " /dev/shm tmpfs " not in Path("/proc/mounts").read_text():
        pytest.skip("/dev/shm is not a tmpfs")
    monkeypatch.setenv("CATFAST_CACHE", "/dev/shm")
    assert "/dev/shm is not on a disk" in read((X, Y), memory_budget=0)[1][-1]


def open_in(cache, process="self"):
    links = (os.path.realpath(link) for link in Path(f"/proc/{process}/fd").iterdir())
    return [link for link in links if link.startswith(str(cache))]


@on_linux
def test_the_cache_ends_with_the_run(tmp_path, cache):
    run = catfast.fit((X, Y), "lr", epochs=1, device="cpu", memory_budget=0, out=tmp_path / "run")
    assert run.models
    assert not open_in(cache)
    assert not list(cache.iterdir())


@on_linux
def test_a_killed_run_leaves_no_cache_and_resumes_in_memory(tmp_path, cache):
    data, out = npz(tmp_path), tmp_path / "run"
    options = {"model": "lr", "epochs": 200, "device": "cpu"}
    stop_halfway = f"""
import os, signal, catfast
from catfast.training.checkpoints import Checkpoints
keep = Checkpoints.keep
def keep_and_stop(self, snapshot):
    keep(self, snapshot)
    if snapshot().steps >= 100:
        self.write()
        os.kill(os.getpid(), signal.SIGSTOP)
Checkpoints.keep = keep_and_stop
catfast.fit({str(data)!r}, out={str(out)!r}, memory_budget=0, **{options!r})
"""
    with subprocess.Popen([sys.executable, "-c", stop_halfway]) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            assert open_in(cache, process.pid)
        finally:
            process.send_signal(signal.SIGKILL)
    assert not list(cache.iterdir())
    assert (out / "checkpoint.safetensors").exists()
    resumed = catfast.fit(data, out=out, resume=True, **options)
    assert resumed.best.to_bytes() == catfast.fit(data, **options).best.to_bytes()


@pytest.mark.parametrize(
    ("size", "wanted"), [("500MB", 5e8), ("1.5 g", 1.5e9), ("2GiB", 2**31), (4096, 4096)]
)
def test_sizes(size, wanted):
    assert ReadOptions(memory_budget=size).budget.size == wanted


@pytest.mark.parametrize("size", ["8", "much", "-1GB", -1, float("nan")])
def test_what_is_no_size(size):
    with pytest.raises(CatfastError, match="--memory-budget must be a size such as"):
        catfast.fit(memory_budget=size)


def test_the_ranks_of_a_machine_share_the_default(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert ReadOptions().budget.size == limits.total_memory() / 8
    assert ReadOptions(memory_budget="1000TB").budget.size == limits.total_memory() / 4


def test_the_limits_of_control_groups(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/old\n0::/job/step\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "3000\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "2000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits._group_limits(tmp_path) == [3000, 2000]
