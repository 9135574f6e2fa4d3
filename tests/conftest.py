import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("CATFAST_TEST_DATA")
    if not folder:
        pytest.skip("CATFAST_TEST_DATA does not name a folder with the public data")
    return Path(folder)
