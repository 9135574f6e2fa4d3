import sys
from types import SimpleNamespace

import pytest

import catfast
from catfast.__main__ import main
from tests.data.samples import customers, write_csv, write_folders


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `catfast ...` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("catfast.commands.app._set_up_process", lambda: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["catfast", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("photos"), count=60)


@pytest.fixture(scope="session")
def photo_run(photos, tmp_path_factory):
    return catfast.fit(photos, epochs=15, device="cpu", out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("table") / "customers.csv", customers(400))


@pytest.fixture(scope="session")
def table_run(table, tmp_path_factory):
    with pytest.warns(catfast.errors.CatfastWarning, match="Left out column"):
        return catfast.fit(
            table, "lr", label="bought", device="cpu", out=tmp_path_factory.mktemp("run")
        )
