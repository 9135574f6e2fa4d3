"""CI tests the oldest releases that pyproject.toml allows."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parent.parent


def versions(requirements, operator):
    return {
        requirement.name: Version(clause.version)
        for requirement in map(Requirement, requirements)
        for clause in requirement.specifier
        if clause.operator == operator
    }


def test_each_floor_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    floors = versions([*project["dependencies"], *extras], ">=")
    lines = (ROOT / ".ci/oldest.txt").read_text().splitlines()
    assert "torch" in floors
    assert versions([line for line in lines if not line.startswith("#")], "==") == floors
