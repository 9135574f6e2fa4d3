"""The docs' examples run, and their links lead somewhere.

A page's `python` blocks share a namespace, and its catfast commands a folder. Blocks that need the
reader's own program are fenced as `py`.
"""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from catfast.runs import experiment
from tests.commands.conftest import command  # noqa: F401
from tests.data.samples import customers, write_csv, write_folders

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    for name in ("photos", "more_photos", "new"):
        write_folders(tmp_path / name, count=30)
    shutil.copy(next(path for path in (tmp_path / "new").rglob("*.*")), tmp_path / "a.jpg")
    for name in ("customers", "june", "new"):
        write_csv(tmp_path / f"{name}.csv", customers(200))
    # One epoch shows that an example works.
    real = experiment.train_model
    monkeypatch.setattr(
        experiment,
        "train_model",
        lambda kind, train, validation, settings, *rest, **named: real(
            kind, train, validation, replace(settings, epochs=1), *rest, **named
        ),
    )


@pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, command, readers_files):  # noqa: F811
    namespace = {}
    for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.S | re.M):
        if "onnx" in block and "install" not in block:
            pytest.importorskip("onnxscript")
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        for line in (
            re.findall(r"(?:^catfast |python -m catfast\.)(.+)", block, re.M)
            if language == "sh"
            else ()
        ):
            command(*shlex.split(line, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
