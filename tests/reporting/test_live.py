import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from hanse import events
from hanse.reporting import live
from hanse.runtime.folder import RunFolder
from tests.support import CLEAR, clinics, simulate

pytestmark = pytest.mark.as_shipped

MARKUP = "<img src=x onerror=\"document.title='owned'\">"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.mark.skipif(not CHROMIUM, reason="it needs Chromium")
def test_a_browser_follows_a_run_and_markup_stays_text():
    folder, go_on = RunFolder(Path("run").absolute()), threading.Event()
    data = {name: rows.rename(columns={"dose": MARKUP}) for name, rows in clinics(4).items()}
    keys = CLEAR | {"simulate.dropout": 0.2, "training.rounds": 8, "data.ignore": [MARKUP]}
    keys |= {"privacy": {"epsilon": 8, "delta": 1e-5, "scales": "exact"}}

    def pause(event):
        if isinstance(event, events.Stepped) and event.step == 6:
            late = events.Attended({MARKUP: "late", "b": "away"})
            folder.journal("coordinator").append(events.Record(time=0, event=late))
            go_on.wait(60)

    with live.shown(folder, 0) as url, ThreadPoolExecutor() as pool, sync_playwright() as driver:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        page, asked = driver.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(), set()
        page.on("request", lambda request: asked.add(request.url))
        page.goto(url)
        expect.set_options(30_000)
        expect(page.locator("h1")).to_have_text("Waiting for a run")
        run = pool.submit(simulate, data, keys, out=folder.path, listener=pause)
        try:
            expect(page.locator("#parties")).to_contain_text(f"Late: 1{MARKUP}")
            expect(page.locator("#parties")).to_contain_text("Present: 3a, c, d")
            expect(page.locator(".cards")).to_contain_text("Epsilon spent")
            expect(page.locator("details .settings")).to_contain_text(MARKUP)
            expect(page.locator("figure svg").first).to_be_visible()
            expect(page.locator("img")).to_have_count(0)
        finally:
            go_on.set()
        run.result()
        expect(page.locator("#live")).to_have_count(0)
        assert asked == {f"{url}/"}
    assert any(
        isinstance(record.event, events.Attended) and record.time and record.event.missing
        for record in folder.journal("coordinator").read()
    )


def test_the_live_view_only_reads_and_only_for_this_machine():
    _, folder = simulate(clinics(), CLEAR)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    with (
        live.shown(RunFolder(folder), 0) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert "Present: 3" in client.get("/").text
        assert client.get("/", headers={"host": "rebound.example"}).status_code == 400
        assert client.get("/summary.json").status_code == 404
        assert client.post("/").status_code == 501
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
