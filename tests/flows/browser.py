"""A real Chromium, and `perdure ui` for it to open."""

import re
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.helpers import program, started, wait_for

# Chromium may resolve no name, so neither it nor a page can reach another host.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--enable-unsafe-swiftshader",
]


@contextmanager
def browsing():
    """A page. The block fails if it logs an error or asks another host for anything."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(180_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console", lambda message: faults.extend([message.text] * (message.type == "error"))
        )
        page.on(
            "request",
            lambda sent: faults.extend(re.findall(r"^https?://(?!127\.0\.0\.1).*", sent.url)),
        )
        yield page
        browser.close()
    assert faults == []


@contextmanager
def serving(workspace, *options, env=None):
    with started("ui", "--port", 0, *options, cwd=workspace, env=env) as process:
        yield wait_for(
            lambda: re.search(r"http://\S+", (workspace / "output.txt").read_text()), process
        )[0]
        process.terminate()
        assert process.wait() == 0
    assert "Traceback" not in (workspace / "output.txt").read_text()


def pictures(page):
    """What each 3D panel shows, once all are drawn."""
    page.wait_for_selector("#viewer[data-ready]")
    assert page.locator("#viewer .notice").all_inner_texts() == []
    frame = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
    page.evaluate(frame)
    return page.eval_on_selector_all("canvas.world", "(all) => all.map((c) => c.toDataURL())")
