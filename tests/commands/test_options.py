"""An option is declared once, and the rest follows from that."""

import inspect
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import pytest

import catfast
from catfast.commands import app
from catfast.commands.options import with_options
from catfast.errors import CatfastError
from catfast.options import Option, Rule, declared, flag, takes
from catfast.runs.options import FitOptions


def test_fit_and_the_command_have_the_same_options(command):
    parameters = inspect.signature(catfast.fit).parameters
    flags = set(re.findall(r"^  (--[\w-]+)", command("train", "--help").out, re.MULTILINE))
    assert set(map(flag, parameters)) - flags == {"--distributed", "--observer"}
    assert flags < set(map(flag, parameters))
    assert str(parameters["seed"]) == "seed: int = 0"
    assert [n for n, p in parameters.items() if p.kind != p.KEYWORD_ONLY] == ["data", "model"]


def test_a_type_checker_sees_the_keywords(tmp_path):
    pytest.importorskip("mypy")
    program = "import catfast\ncatfast.fit('a', epochs=3)\ncatfast.fit(epoch=3, seed='1')"
    # Without the libraries, which would take a minute to check.
    arguments = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *arguments, "--config-file=", "-c", program],
        capture_output=True,
        text=True,
    )
    errors = re.findall(r":(\d): error: (.+?) (?:for|to) ", result.stdout)
    assert errors == [("3", 'Unexpected keyword argument "epoch"'), ("3", 'Argument "seed"')]


def test_one_field_makes_a_keyword_a_flag_and_a_check(command, capsys, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class MoreOptions(FitOptions):
        tries: Annotated[int, Option("N", "How often.", Rule("odd", lambda n: n % 2))] = 1

    fit = takes(MoreOptions)(lambda options: options.tries)
    assert (fit(), fit(tries=3)) == (1, 3)
    with pytest.raises(CatfastError, match="--tries must be odd, not 4"):
        fit(tries=4)

    @with_options(MoreOptions)
    def train(**options):
        print(fit(**options))

    for words, expected in (("--tries 5", r"^5$"), ("--help", r"--tries N +How often.*default: 1")):
        monkeypatch.setattr(sys, "argv", ["catfast", *words.split()])
        with pytest.raises(SystemExit):
            app.run(train)
        assert re.search(expected, capsys.readouterr().out)


def test_a_run_records_the_options_that_resuming_compares(photo_run):
    compared = {name for name, option in declared(FitOptions).items() if option.compared}
    assert set(photo_run.metrics["run"]["options"]) == {*compared, "model", "device", "ranks"}
