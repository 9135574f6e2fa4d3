"""The user's own files, closed pipes, full disks and little memory."""

import os
import subprocess
import sys

import pytest
import torch

import catfast
from catfast.data import limits
from catfast.errors import CatfastError


def launch(*arguments, **streams):
    return subprocess.run([sys.executable, "-m", "catfast", *arguments], text=True, **streams)


def test_only_what_a_killed_run_left_is_removed_from_the_folder(command, table, tmp_path):
    own = [".video.mp4.part", ".video.mp4.12.part", ".report.html.part", ".lock", ".probe"]
    for name in (*own, ".metrics.json.123.part"):
        (tmp_path / name).write_text("mine")
    command("train", "--data", table, "--label", "bought", "--out", tmp_path)
    assert {p.name: p.read_text() for p in tmp_path.glob(".*")} == dict.fromkeys(own, "mine")


def test_training_finishes_when_nobody_reads_its_output(table, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["train", "--data", table, "--label", "bought", "--out", tmp_path]
    with open(writer) as pipe:
        assert launch(*arguments, stdout=pipe, stderr=pipe).returncode == 0
    assert catfast.load(tmp_path / "lr.safetensors").classes.positive == "yes"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_message(table, table_run):
    with open("/dev/full", "w") as full:
        model = table_run.folder / "lr.safetensors"
        result = launch("predict", model, table, stdout=full, stderr=subprocess.PIPE)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert message.startswith("Error: Cannot write the output: No space left")


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_want_of_memory_is_one_message(command, monkeypatch, table, allocate):
    monkeypatch.setattr("catfast.runs.resuming.Experiment", lambda *_: allocate(2**60))
    (message,) = command("train", "--data", table, status=1).err.splitlines()
    assert message.startswith("Error: Out of memory")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_the_budget_is_within_a_limit_on_the_process(kind):
    program = f"""
import resource, catfast.data.limits
resource.setrlimit(resource.{kind}, (300_000_000,) * 2)
held = bytearray(100_000_000)
print(catfast.data.limits.total_memory())
"""
    assert 1e8 < int(subprocess.check_output([sys.executable, "-c", program])) < 2e8


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_what_the_process_holds_counts_against_its_control_group(monkeypatch):
    monkeypatch.setattr(limits, "_group_limits", lambda: [2**20])
    assert limits.total_memory.__wrapped__() == 0


def test_an_unknown_or_mistyped_option_is_named(table, table_run):
    with pytest.raises(TypeError, match=r"no option 'epoch'\. Did you mean 'epochs'"):
        catfast.fit(table, epoch=3)
    with pytest.raises(CatfastError, match=r"no option 'sep'\. The options are .*encoding"):
        table_run.predict_proba(table, sep=";")
    with pytest.raises(CatfastError, match="--lr must be above 0"):
        catfast.fit(table, lr="0.1")
