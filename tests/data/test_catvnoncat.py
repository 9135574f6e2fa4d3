import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from catfast.data.pictures import catvnoncat
from catfast.errors import CatfastError
from tests.data.samples import pictures, read
from tests.data.test_arrays import write

REAL_SHA256 = dict(catvnoncat.SHA256)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves right files under /good/, wrong ones under /bad/, and nothing elsewhere."""
    files = {}
    for seed, name in enumerate(REAL_SHA256):
        x, y = pictures(seed=seed)
        files[f"/good/{name}"] = content = write(tmp_path / name, x=x, y=y).read_bytes()
        files[f"/bad/{name}"] = content[:-1]
        monkeypatch.setitem(catvnoncat.SHA256, name, hashlib.sha256(content).hexdigest())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *_):
            pass

    def mirrors(*names):
        addresses = [f"http://127.0.0.1:{httpd.server_port}/{name}/" for name in names]
        monkeypatch.setattr(catvnoncat, "MIRRORS", addresses)

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.mirrors = [], mirrors
        mirrors("good")
        monkeypatch.setenv("CATFAST_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_it_is_downloaded_once(server):
    for _ in range(2):
        assert read("catvnoncat")[0].count("test") == 40
    assert len(server.requests) == 2


def test_a_bad_mirror_is_passed_over_and_a_damaged_copy_replaced(server):
    server.mirrors("gone", "bad", "good")
    path = catvnoncat.fetch(print) / "test_catvnoncat.h5"
    content = path.read_bytes()
    path.write_bytes(b"damaged")
    catvnoncat.fetch(print)
    assert path.read_bytes() == content


@pytest.mark.parametrize(("mirror", "cause"), [("bad", "checksum"), ("gone", "unreachable")])
def test_a_failure_says_where_to_put_the_files(server, tmp_path, mirror, cause):
    server.mirrors(mirror)
    folder = tmp_path / "cache/catvnoncat"
    with pytest.raises(CatfastError, match=f"{cause}.*put them in {folder}"):
        read("catvnoncat")
    assert list(folder.iterdir()) == []


def test_the_checksums_are_those_of_the_public_files(public_data):
    for name, checksum in REAL_SHA256.items():
        assert (
            hashlib.sha256((public_data / "catvnoncat" / name).read_bytes()).hexdigest() == checksum
        )
