"""The names that programs rely on."""

import subprocess
import sys

import pytest

# Every name in the manual of 0.1.0.
NAMES = """
build_info fit load
errors.CatfastError errors.CatfastWarning
estimators.LogisticRegression
models.Architecture
nn.BCEWithLogitsLoss nn.PoolNormReLU
nn.functional.binary_cross_entropy_with_logits nn.functional.linear_bce
optim.Adam optim.AdamW
training.observer.Observer
"""


def run(program):
    result = subprocess.run([sys.executable, *program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_names_of_the_first_manual_need_one_import():
    uses = "".join(f"assert callable(catfast.{name})\n" for name in NAMES.split())
    run(["-c", f"import catfast\n{uses}"])


@pytest.mark.parametrize("name", ["nn", "optim"])
def test_the_drop_ins_load_on_first_use_and_without_the_classifier(name):
    program = f"""
import catfast, sys
assert "torch" not in sys.modules
assert catfast.{name} is sys.modules["catfast.{name}"]
assert "catfast.data" not in sys.modules
assert not hasattr(catfast, "absent")
"""
    run(["-c", program])


@pytest.mark.parametrize("command", ["train", "predict", "evaluate"])
def test_commands_run_as_modules(command):
    assert "--encoding" in run(["-m", f"catfast.{command}", "--help"])
