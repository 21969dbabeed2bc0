"""Headless Chromium, held to one origin."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def visiting(url):
    """The page. A script error, or a request for anything but the URL's own content, fails the test."""
    problems = []

    def filtered(route):
        if route.request.url.startswith((url, "blob:", "data:")):
            return route.continue_()
        problems.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome"), args=quiet
        )
        page = browser.new_page()
        page.on("pageerror", problems.append)
        page.route(lambda address: not address.startswith(url), filtered)
        page.goto(url)
        yield page
        browser.close()
    assert not problems
