import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.lab import Lab
from tests.support.server import shared_server

expect.set_options(timeout=120_000)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        # With none on the path, Playwright uses its own download.
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with shared_server(tmp_path_factory) as server:
        yield server


@pytest.fixture
def lab(browser, server, request):
    lab = Lab(browser, server)
    yield lab
    lab.screenshot(request.node.name)
    lab.close()
    assert lab.errors == []
