import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("CATFAST_TEST_DATA")
    if not folder:
        pytest.skip("CATFAST_TEST_DATA does not name a folder with the public data")
    return Path(folder)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """In place of the user's cache folder."""
    monkeypatch.setenv("CATFAST_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
