import browser
import pytest
from evidence_builder import at, capture, counter, group, laggard_among, rank
from harness import FIXTURES
from made_files import LOGS
from msgspec.structs import replace
from selenium.webdriver.common.by import By

from flightrec.analysis.pipeline import analyze
from flightrec.evidence.records import Frame
from flightrec.reports.files import html

pytestmark = pytest.mark.skipif(not browser.is_installed(), reason="needs chromium and chromedriver")


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as driver:
        yield driver


class Page:
    def __init__(self, driver, path):
        self.driver, self.path = driver, path

    def open(self, evidence=None):
        if evidence is not None:
            self.path.write_text(html("job", analyze(evidence, "confirmed"), evidence))
        self.driver.get(self.path.as_uri())

    def all(self, selector):
        return [each for each in self.driver.find_elements(By.CSS_SELECTOR, selector) if each.is_displayed()]

    def texts(self, selector):
        return [each.get_attribute("textContent").strip() for each in self.all(selector)]

    def search(self, text):
        self.all("#search")[0].clear()
        self.all("#search")[0].send_keys(text)
        return [title.split("\n")[0] for title in self.texts(".kind > summary")]

    def background(self):
        return self.all("html")[0].value_of_css_property("background-color")


@pytest.fixture
def page(chromium, tmp_path):
    yield Page(chromium, tmp_path / "page.html")
    assert chromium.get_log("browser") == []
    assert chromium.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_laggard_is_on_top_of_every_part(page):
    page.open(laggard_among(8))

    assert page.texts("h1")[0].startswith("Rank 2 ")
    assert [section.get_attribute("id") for section in page.all("section")] == ["waits", "timeline", "tree", "ranks"]
    assert page.texts("#waits .culprit .title") + page.texts("#waits .waiter .title") == ["Rank 2", "Ranks 0-1,3-7"]
    assert page.texts("#timeline .divergence") == ["#12first divergence"]
    assert page.texts("#timeline tr:has(td.absent) th") == ["Rank 2"]
    assert page.texts("#tree summary")[0] == "Rank 2"


def test_clicks_and_search_lead_to_a_rank(page):
    page.open(laggard_among(32))

    page.all("#waits .culprit")[0].click()
    assert page.texts(".kind[open] li b") == ["load", "main"]
    assert (
        page.search("rank 17")
        == page.search("0-1,3")
        == page.search("node3")
        == page.search("cond_wait")
        == ["Ranks 0-1,3-31"]
    )
    assert page.search("data.py") == ["Rank 2"]
    assert page.search("nowhere") == []
    assert page.all("#nothing")


def test_native_frames_fold_away_and_the_theme_flips(page):
    page.open(laggard_among(4))
    assert page.all("#tree .native")
    page.all("#native")[0].click()
    assert not page.all("#tree .native")

    light = page.background()
    page.all("#theme")[0].click()
    dark = page.background()
    media = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    page.open()
    assert page.background() == dark != light
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def test_a_cycle_has_arrows_both_ways(page):
    one, other = group([0, 1], "a"), group([0, 1], "b")
    first = rank(0, counter(one, 5, 4), counter(other, 4, 4), size=2)
    page.open(capture(first, rank(1, counter(one, 4, 4), counter(other, 5, 4), size=2)))

    assert page.texts("#waits .culprit .title") == ["Rank 0", "Rank 1"]
    assert len(page.driver.find_elements(By.CSS_SELECTOR, ".edge")) == 2


def test_a_stored_crash_and_a_log_get_pages(page, lab):
    lab.flightrec("analyze", FIXTURES / "format-1" / "crash", "--html", page.path)
    page.open()
    assert page.texts(".badge") == ["CRASH"]
    assert page.all("#tree .blamed .native")

    lab.flightrec("analyze", lab.write("log", LOGS["torch 2.1"][3]), "--html", page.path)
    page.open()
    assert "Watchdog caught" in page.texts("#quotes code")[0]
    assert page.texts("#waits .culprit .title") == ["Rank 2"]


def test_the_jobs_text_stays_text(page):
    text = "\"'></script></title><img src=x onerror=alert(1)>{{7*7}}"
    everyone = group(range(3), text)
    odd = rank(2, counter(everyone, 4, 4), size=3, frames=at(20, Frame(text, f"/job/{text}.py", 1, source=text)))
    odd = replace(odd, id=replace(odd.id, host=text), notes=(text,), phase=text)
    page.open(capture(odd, *(rank(n, counter(everyone, 5, 4), size=3) for n in (0, 1))))

    assert text in page.texts("h1")[0]
    assert text in page.texts("#tree code")
    assert page.driver.execute_script("return [document.images.length, document.scripts.length]") == [0, 1]


def test_a_large_job_makes_a_small_page(page):
    evidence = laggard_among(16384, culprit=9000)
    unlike = [
        rank(n, *p.ring.channels, size=16384, frames=(*p.stacks[0].threads[0].frames, *at(n) * 60))
        for n, p in enumerate(evidence.processes[:2000])
    ]
    page.open(replace(evidence, processes=(*unlike, *evidence.processes[2000:])))

    assert page.path.stat().st_size < 5 << 20
    assert page.search("9000") == ["Rank 9000"]
    assert page.search("16000") == ["Ranks 2000-8999,9001-16383"]
