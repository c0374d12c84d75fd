"""How quickly a large report opens and filters in Chromium: `python benchmarks/report.py`.

The report has 10,000 invented examples at 32 layers, from two models on two datasets. Opening is timed from the start
of navigation, and a filter from its input, each until the next frame has been drawn. Figures are medians of 5.
Beside the time on the clock stands the processor time of the page's process, which a busy machine changes less.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import anchor_lens as al
from anchor_lens.report.page import write_page
from anchor_lens.results.manifest import REPORT

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.invented import invented

REPEATS = 5
DRAWN = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
CHANGE = f"""async ([selector, value]) => {{
  const control = document.querySelector(selector), start = performance.now();
  if (value === null) control.click();
  else Object.assign(control, {{ value }}).dispatchEvent(new Event("input", {{ bubbles: true }}));
  return await {DRAWN} - start;
}}"""
STEPS = {
    "another layer": ("#layer", "19"),
    "next page": (".next", None),
    "sort by question": ("th[data-sort=question]", None),
    "sort by score": ("th[data-sort=after]", None),
    "first search": ("#search", "town"),
    "next letter": ("#search", "town 1"),
    "pathway": ("#pathway", "Q-Anchored"),
    "confidently wrong": ("#shortcuts button", None),
    "range of ΔP": ("#delta_to", "-50"),
    "clear": ("#clear", None),
}


def timings(browser, address: str) -> dict[str, tuple[float, float]]:
    """Milliseconds on the clock and of the processor, in a page that has nothing cached."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def used() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return 1000 * next(own["value"] for own in metrics if own["name"] == "ProcessTime")

    page.wait_for_timeout(3000)  # a new window is still starting, which is not the report's time
    page.goto(f"{address}#examples")
    found = {"open": (page.evaluate(DRAWN), used())}
    assert page.inner_text("#count") == "10,000 of 10,000 examples"
    for name, step in STEPS.items():
        before = used()
        found[name] = (page.evaluate(CHANGE, step), used() - before)
    page.close()
    return found


def main() -> None:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("Chromium is not on the PATH.")
    results = invented(["first", "second"], ["geography", "popqa"], 2500, range(32))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        al.figures.save(results, Path(folder, "figures"))
        started = time.perf_counter()
        report = Path(folder, REPORT)
        write_page(Path(folder), {}, results)
        print(f"Written in {time.perf_counter() - started:.1f} s, {report.stat().st_size / 1e6:.1f} MB")
        browser = driver.chromium.launch(executable_path=chromium)
        runs = [timings(browser, report.as_uri()) for _ in range(REPEATS)]
    for name in runs[0]:
        clock, processor = zip(*(run[name] for run in runs), strict=True)
        print(f"{name:<18} {median(clock):5.0f} ms, at most {max(clock):5.0f}; processor {median(processor):4.0f} ms")


if __name__ == "__main__":
    main()
