"""The build's choices, and the installed libraries."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import catfast
from build_support import environment
from build_support.environment import Driver
from catfast.ops.native import native

KNOWN = ["75", "80", "86", "89", "90"]


def python(program, **variables):
    return subprocess.run(
        [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("gpus", "asked", "wanted"),
    [
        (None, "", "75-real 80-real 90-real 90-virtual"),
        (("86",), "", "86-real 86-virtual"),
        (("120",), "", "75-real 80-real 90-real 90-virtual"),  # newer than nvcc: PTX serves it
        (("86",), "8.0;9.0a+PTX", "80-real 90-real 90-virtual"),
        (("80", "89"), "native", "80-real 89-real 89-virtual"),
        (None, "Turing Ada+PTX", "75-real 89-real 89-virtual"),
    ],
)
def test_architectures(gpus, asked, wanted):
    assert environment.choose_archs(KNOWN, gpus and Driver((13, 0), gpus), asked) == wanted.split()


def test_an_unknown_architecture_is_named():
    with pytest.raises(SystemExit, match=r"'5\.0'.*7\.5 8\.0"):
        environment.choose_archs(KNOWN, None, "5.0")


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA is built on Linux")
@pytest.mark.parametrize(
    ("choice", "driver", "fetches"),
    [
        ("", (13, 1), True),
        ("", None, False),
        ("1", None, True),
        ("0", (13, 1), False),
        ("", (12, 8), False),
    ],
)
def test_nvcc_is_fetched_only_where_it_helps(monkeypatch, choice, driver, fetches):
    monkeypatch.setenv("CATFAST_CUDA", choice)
    monkeypatch.setattr(environment, "find_nvcc", lambda driver: None)
    assert bool(environment.nvcc_requirements(driver and Driver(driver, ("90",)))) == fetches


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Makes a folder whose nvcc answers as that of this release does. No other is to be found."""

    def make(release, archs):
        nvcc = tmp_path / release / "bin" / "nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"#!/bin/sh\necho release {release}, {archs}\n")
        nvcc.chmod(0o755)
        return nvcc

    for name in ("CUDACXX", "CATFAST_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(environment, "package_folders", list)
    return make


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA is built on Linux")
@pytest.mark.parametrize("driver", [Driver((13, 0), ("70",)), Driver((12, 4), ("80",))], ids=str)
def test_volta_and_older_drivers_are_led_to_cuda_12(toolkit, monkeypatch, driver):
    monkeypatch.setattr(environment, "find_driver", lambda: driver)
    monkeypatch.setenv("PATH", str(toolkit("13.0", "sm_75 sm_80").parent))
    assert environment.nvcc_requirements(driver) == []
    assert re.search("cuda-nvcc=12.*CUDA_HOME", environment.cuda_plan()["WHY_NO_CUDA"])

    nvcc = toolkit("12.9", "sm_70 sm_75 sm_80")
    monkeypatch.setenv("CUDA_HOME", str(nvcc.parent.parent))
    plan, (arch,) = environment.cuda_plan(), driver.archs
    assert (plan["NVCC"], plan["CUDA_ARCHS"]) == (str(nvcc), f"{arch}-real;{arch}-virtual")


def test_a_driver_too_old_for_any_toolkit_must_be_updated():
    assert environment.why_no_nvcc(Driver((11, 8), ("80",))).endswith("update it and reinstall")


def test_torch_is_found_in_a_venv_that_is_not_activated(tmp_path, monkeypatch):
    packages = tmp_path / ".venv" / "lib" / "python3.12" / "site-packages"
    packages.mkdir(parents=True)
    (tmp_path / ".venv" / "pyvenv.cfg").touch()
    monkeypatch.setenv("PATH", os.defpath)
    for folder, found in ((tmp_path.parent, False), (tmp_path / "below", True)):
        monkeypatch.setenv("PWD", str(folder))
        environment.add_unactivated_venv_to_path()
        assert (packages in environment.package_folders()) == found


def test_the_drop_ins_load_nothing_heavy_and_need_no_earlier_import_of_torch():
    done = python(
        "import catfast.optim, catfast.nn, sys, torch\n"
        "weight = torch.zeros(3, requires_grad=True)\n"
        "optimizer = catfast.optim.AdamW([weight])\n"
        "catfast.nn.BCEWithLogitsLoss()(weight, torch.ones(3)).backward()\n"
        "optimizer.step(), optimizer.zero_grad()\n"
        "optimizer.load_state_dict(optimizer.state_dict())\n"
        "print({'torch._dynamo', 'scipy', 'sklearn', 'PIL', 'rich'} & set(sys.modules))"
    )
    assert done.stdout.strip() == "set()", done.stderr


def test_an_old_torch_is_named_beside_the_oldest_that_works():
    done = python("import torch; torch.__version__ = '2.9.1+cpu'; import catfast.optim")
    assert "needs torch 2.10 or later, but this is torch 2.9.1+cpu" in done.stderr


def test_the_instruction_set_can_be_forced():
    program = "import catfast; print(catfast.build_info()['cpu_isa'])"
    assert python(program, CATFAST_CPU_ISA="baseline").stdout.strip() == "baseline"
    assert re.search(
        r"CATFAST_CPU_ISA.*baseline.*'sse9'", python(program, CATFAST_CPU_ISA="sse9").stderr
    )
    build = catfast.build_info()
    assert build["cpu_isa"] == os.environ.get("CATFAST_CPU_ISA", build["cpu_isas"][-1])


@pytest.mark.skipif(not shutil.which("nm") or sys.platform != "linux", reason="needs GNU nm")
def test_the_libraries_use_only_torchs_stable_symbols():
    module = Path(native.__file__)
    for library in (module, *module.with_name("catfast_native.libs").glob("*.so")):
        needed = subprocess.check_output(["nm", "-DCu", library], text=True)
        assert "aoti_torch_get_sizes" in needed
        assert not re.findall(r"\b(?:at|c10|torch|caffe2)::.*", needed)
