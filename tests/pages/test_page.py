"""The page, in a real browser."""

import os
import shutil
import subprocess
import sys
from itertools import combinations
from types import SimpleNamespace

import pytest
from pages.samples import AWKWARD_NAMES, barrier, failed_run, plan_of, record, task

from longpole.core.traits import Traits
from longpole.core.units import format_duration
from longpole.views.page.html import plan_page, report_page
from longpole.views.terminal_text import printable

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE, chromium_sandbox=not is_root)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page, and fails the test if it reports an error or loads anything else."""
    path = tmp_path / "page.html"
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.url == path.as_uri() or problems.append(request.url),
    }

    def open_page(source, width=1280, scheme="light"):
        path.write_text(source, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 900})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


def failed_page():
    return report_page(failed_run(), lambda name: f"\x1b[31mlast words of {name}\x1b[0m\n", "longpole.yaml")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def rows(page):
    return texts(page, "td.name button")


def test_a_report_leads_with_the_answer_and_the_failures(show):
    page = show(failed_page())
    assert texts(page, "h1") == ["Run 7 failed after 20s on 2 jobs"]
    assert texts(page, ".pole li") == ["build 10s", "test@b 6s"]
    assert texts(page, "#failures pre") == texts(page, "td pre") == ["last words of test@b"]
    assert texts(page, "#timeline .heading") == ["Actual · 20s", "Predicted · 16s"]
    assert texts(page, "tr.cached .note") == ["inputs unchanged"]
    assert texts(page, "tr:has-text('flaky') td") == ["flaky", "succeeded", "7s", "1s", "1s", "15s", "3", ""]
    assert "secret" not in page.content()


@pytest.mark.parametrize(
    ("name", "story"),
    [
        ("build", ["Nothing: it started at once."]),
        ("lint", ["A free slot, for 3s, until docs ended."]),
        ("flaky", ["Its earlier attempts: attempt 3 started 7s later."]),
        ("test@a", ["build, the last of its needs, which ended at 10s."]),
        (
            "test@b",
            [
                "build, the last of its needs, which ended at 10s.",
                "Then the resource db, for 4s, until test@a ended.",
            ],
        ),
    ],
)
def test_selecting_a_task_says_what_it_waited_for(show, name, story):
    page = show(failed_page())
    page.click(f".node[aria-label^='{name},']")
    assert texts(page, "#details .wait") == story
    assert texts(page, "tr.chosen .name") == [name]


def test_the_timeline_selects_and_zooms(show):
    page = show(failed_page())
    page.locator("[data-track=Actual] .bars.failed").click()
    assert texts(page, "#details h2") == ["test@b"]
    drawing = page.locator("#timeline .canvas svg")
    width = drawing.bounding_box()["width"]
    page.click("[aria-label='Zoom in']")
    assert drawing.bounding_box()["width"] == 2 * width


def test_the_table_sorts_and_filters(show):
    page = show(failed_page())
    page.click("th button:text('Slack')")
    assert rows(page) == ["build", "test@*", "test@b", "test@a", "docs", "lint", "flaky", "fetch", "ship"]
    page.click("th button:text('Slack')")
    assert rows(page)[:3] == ["flaky", "lint", "docs"]
    page.fill("input", "TEST@")
    assert rows(page) == ["test@a", "test@b", "ship"]
    page.select_option("select", "failed")
    assert rows(page) == ["test@b"]


def test_the_keyboard_reaches_the_graph_the_timeline_and_the_table(show):
    page = show(plan_page(plan_of({"a": [], "b": ["a"], "c": ["b"]}), "chain"))
    page.focus(".pole li:last-child button")
    for keys, chosen in [("Tab ArrowRight Enter", "b"), ("Tab Tab ArrowRight", "c"), ("/ a Tab", "c")]:
        for key in keys.split():
            page.keyboard.press(key)
        assert texts(page, "#details h2") == [chosen]
    assert rows(page) == ["a"]
    page.keyboard.press("Escape")
    assert page.is_hidden("#details")


def test_a_plan_shows_branches_conflicts_and_the_curve(show):
    needs = {"format": [], "lint": [], "pick": ["lint"], "quick": [], "slow": []}
    traits = {
        "pick": Traits(branches=["a", "b"]),
        "quick": Traits(when=["pick.a"]),
        "slow": Traits(when=["pick.b"]),
    }
    conflict = SimpleNamespace(tasks=["format", "lint"], path="src", message="both use src")
    costs = {"format": 6, "lint": 2, "pick": 1, "quick": 1, "slow": 5}
    page = show(plan_page(plan_of(needs, costs, traits, conflicts=[conflict]), "longpole.yaml"))
    assert texts(page, "h1") == ["About 8s on 2 jobs"]
    assert texts(page, ".node.critical .name") == ["lint", "pick", "slow"]
    assert texts(page, ".node.skipped .name") == ["quick"]
    assert texts(page, "text.branch") == ["a", "b"]
    assert texts(page, "#conflicts p") == ["both use src"]
    assert [page.locator(f".edge.{kind}").count() for kind in ("critical", "conflict")] == [2, 1]
    page.locator("#curve .column").nth(1).hover()
    assert texts(page, "#tip") == ["2 workers\nsimulated 8s, Amdahl 11s"]


def test_five_thousand_tasks_fold(show):
    needs, traits = barrier(2500, 2500)
    source = plan_page(plan_of(needs, traits=traits, jobs=8, policy="critical-path"), "large")
    assert len(source) < 2_000_000
    page = show(source)
    assert texts(page, ".node .name") == rows(page) == ["early@*", "late@*"]
    assert page.locator("*").count() < 1_000
    page.click(".node >> nth=0")
    page.click("text=Unfold in graph")
    assert page.locator(".node").count() == 18
    page.fill("input", "late@2499")
    page.click("td.name button")
    assert "and 2,488 more" in page.text_content("#details")


def test_boxes_never_overlap_even_when_folding_makes_a_loop(show):
    needs = {"ping@0": [], "pong@0": ["ping@0"]}
    for turn in range(1, 20):
        needs |= {f"ping@{turn}": [f"pong@{turn - 1}"], f"pong@{turn}": [f"ping@{turn}"]}
    needs |= {letter: [f"ping@{turn}", "pong@0"] for turn, letter in enumerate("abcdefgh")}
    page = show(plan_page(plan_of(needs), "loop"))
    for count in (10, 42):
        boxes = page.eval_on_selector_all(".node", "all => all.map(node => node.getBoundingClientRect())")
        assert len(boxes) == count
        for pair in combinations(boxes, 2):
            apart = [
                max(box[low] for box in pair) >= min(box[high] for box in pair)
                for low, high in [("left", "right"), ("top", "bottom")]
            ]
            assert any(apart)
        page.click("[data-action=fold]")


def test_users_text_stays_text(show):
    markup = AWKWARD_NAMES[0]
    tasks = [task(name, 0, 1, state="failed", reason=markup, branch=markup) for name in AWKWARD_NAMES]
    run = record(*tasks, targets=[markup], params={markup: markup})
    page = show(report_page(run, lambda name: markup, markup, descriptions={markup: markup}))
    assert rows(page) == list(map(printable, AWKWARD_NAMES))
    page.click("td.name button >> nth=0")
    assert texts(page, "#details :is(h2, pre, .columns > :first-child p:first-of-type)") == [markup] * 3
    assert page.title().startswith(markup)
    assert page.locator("#injected").count() == 0


def test_the_page_follows_the_system_theme_and_can_leave_it(show):
    page = show(failed_page(), scheme="dark")
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert page.evaluate(red) < 50
    page.click("#theme")
    assert page.evaluate(red) > 200


def test_a_narrow_window_does_not_scroll_sideways(show):
    page = show(failed_page(), width=360)
    page.click(".pole button")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_script_writes_durations_as_python_does(show):
    seconds = [0, 0.00042, 0.0123, 0.5, 0.9996, 1.24, 59.96, 61, 600, 3599.7, 3725, 90_000]
    page = show(report_page(record(*[task(f"t{at}", 0, end) for at, end in enumerate(seconds)]), str, "t"))
    assert texts(page, "td:nth-child(4)") == list(map(format_duration, seconds))


def test_pages_with_nothing_to_draw(show):
    assert texts(show(plan_page(plan_of({}), "empty")), "h1") == ["There are no tasks to run"]
    page = show(report_page(record(task("a", state="cached"), duration=0.01), str, "cached"))
    assert texts(page, ".chart") == ["No task ran.", "There is no work to share out."]


def test_a_page_is_the_same_under_any_hash_seed():
    script = (
        "from pages.samples import *; from longpole.views.page.html import *; needs, traits = barrier(20, 20);"
        "print(plan_page(plan_of(needs, traits=traits), 't'), report_page(failed_run(), str, 't'))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    one, other = (
        subprocess.check_output([sys.executable, "-c", script], env={**environment, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert one == other
