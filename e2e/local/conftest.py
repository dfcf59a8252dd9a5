"""Gives each test a current folder of its own, and skips those that need the other mode."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from .laptop import ENGINE, Laptop


def pytest_report_header():
    return f"steps run in {ENGINE}'s containers" if ENGINE else "steps run with --host"


def pytest_runtest_setup(item):
    if item.get_closest_marker("engine") and not ENGINE:
        pytest.skip("needs e2e/engine")
    if item.get_closest_marker("host") and ENGINE:
        pytest.skip("tests --host, which runs without e2e/engine")


@pytest.fixture
def laptop(tmp_path):
    machine = Laptop(tmp_path)
    yield machine
    machine.close()


@pytest.fixture
def record(laptop):
    """The folder of the volume `record`, which every run of the test is given."""
    folder = laptop.root / "record"
    folder.mkdir()
    laptop.flags += ["--volume", f"record={folder}"]
    return folder


@pytest.fixture
def website(tmp_path):
    """The address of a server on loopback that has one file, `page`."""
    folder = tmp_path / "website"
    folder.mkdir()
    (folder / "page").write_text("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
