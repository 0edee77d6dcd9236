"""Chromium, driven by Playwright."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import program

PATIENCE_MS = 120_000
# Chromium takes a second to load the address bar's popups for each profile. A flag of ours against that would
# replace Playwright's list of features, so this adds to it.
LAUNCHER = """#!/usr/bin/env bash
exec '{}' "${{@/#--disable-features=/--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,}}"
"""

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Not for a whole session: while Playwright is open, its thread can run no other event loop."""
    path = tmp_path_factory.mktemp("browser") / "chromium"
    path.write_text(LAUNCHER.format(program("chromium")))
    path.chmod(0o755)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """In a profile of its own. An error that a page's script does not catch fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1000, "height": 700}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page()
    assert not errors
