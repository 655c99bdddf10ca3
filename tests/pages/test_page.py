"""The page, in a real browser."""

import os
import random
import shutil
import subprocess
import sys
from itertools import combinations
from string import ascii_lowercase
from types import SimpleNamespace

import pytest
from pages.samples import AWKWARD_NAMES, CUT_TEXTS, attempt, barrier, failed_run, plan_of, record, task

from longpole.core.ids import TaskId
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
    assert texts(page, "tr:has-text('flaky') td") == [
        "flaky",
        "succeeded",
        "5s",
        "2s",
        "1s",
        "13s",
        "500ms",
        "3MiB",
        "2",
        "",
    ]
    assert "secret" not in page.content()


@pytest.mark.parametrize(
    ("name", "story"),
    [
        ("build", ["Nothing: it started at once."]),
        ("lint", ["A free slot, for 3s, until docs ended."]),
        ("flaky", ["A free slot, for 5s, until lint ended."]),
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


def test_each_wait_is_told_apart(show):
    db = {"resources": {"db": 1}}
    tries = [attempt(0, 1, "failed", {"cpu": 1, "db": 1}), attempt(1, 3, held={"cpu": 1, "db": 1})]
    tasks = [
        task("holder", attempts=tries, **db),
        task("quick", 3, 3.2),
        task("other", 2.9, 5),
        task("t", 3.2, 4, **db),
    ]
    page = show(report_page(record(*tasks, resources={"db": 1}), str, "t"))
    page.click(".node[aria-label^='t,']")
    assert texts(page, "#details .wait") == [
        "The resource db, for 3s, until holder ended.",
        "Then a free slot, for 200ms, until quick ended.",
    ]


def test_every_wait_of_a_simulated_schedule_has_a_cause(show):
    chance = random.Random(0)
    needs = {
        f"t{task}.": [f"t{other}." for other in range(task) if chance.random() < 0.06] for task in range(24)
    }
    traits = {
        name: Traits(resources=chance.choice([{}, {}, {"cpu": 2}, {"cpu": 9}, {"db": 1}])) for name in needs
    }
    costs = {name: chance.randint(1, 5) for name in needs}
    page = show(plan_page(plan_of(needs, costs, traits, 3, resources={"db": 1}, policy="critical-path"), "t"))
    stories = page.eval_on_selector_all(
        "td.name button",
        "all => all.map(link => (link.click(), document.getElementById('details').textContent))",
    )
    assert len(stories) == 24 and not any("room to spare" in story for story in stories)
    assert any("free slot" in story for story in stories) and any("resource db" in story for story in stories)


def test_every_attempt_is_drawn_and_told(show):
    page = show(failed_page())
    assert page.get_attribute("[data-track=Actual] .bars.failed", "d").count("M") == 2
    page.click(".node[aria-label^='flaky,']")
    assert texts(page, "#details .attempt") == [
        "Attempt 1: 1s from 5s; exit 1.",
        "Attempt 2: 1s from 7s, after a delay of 1s.",
    ]


def test_a_failure_opens_at_its_end_and_says_why_it_ran_and_what_it_skipped(show):
    page = show(report_page(failed_run(), lambda name: "a line\n" * 60, "t"))
    assert texts(page, "#failures p.muted") == ["Why it ran: new", "Skipped because of it: ship"]
    page.click("#failures button")
    at_end = (
        "all => all.map(pre => pre.scrollTop > 0 && pre.scrollTop + pre.clientHeight > pre.scrollHeight - 2)"
    )
    assert page.eval_on_selector_all("#failures pre, #details pre", at_end) == [True, True]
    assert page.locator("#curve").count() == 0 and "jobs" not in page.text_content(".lead")


def test_a_skipped_task_is_never_critical(show):
    tasks = [task("a", 0, 2), task("b", needs=["a"], state="skipped"), task("c", 2, 3, ["b"])]
    page = show(report_page(record(*tasks), str, "t"))
    assert texts(page, "tr.on-path .name") == ["a", "c"] and page.locator(".edge.critical").count() == 0


def test_a_folded_family_shows_its_failures_and_is_found_by_its_name(show):
    tasks = [task(f"map_{n}", n, n + 1, state="failed" if n == 70 else "succeeded") for n in range(80)]
    page = show(report_page(record(*tasks), str, "t"))
    assert texts(page, ".node .muted") == ["80 tasks · 1 failed"]
    assert rows(page) == ["map*", "map_70"]
    page.fill("input", "map*")
    assert page.text_content(".more span") == "50 of 80 rows"


def test_dotted_names_keep_what_tells_them_apart(show):
    names = ["tests.api.build", "tests.web.build", *(f"tests.unit.{letter}" for letter in ascii_lowercase)]
    page = show(plan_page(plan_of(dict.fromkeys(names, ())), "t"))
    assert texts(page, ".node .name")[:3] == ["api.build", "web.build", "a"]


def test_packages_fold_in_the_order_in_which_they_start(show):
    tasks, ids = [], {}
    for at, folder in enumerate(["libs/core", "apps/web", "apps/api", "old/api"]):
        for job in "abcdefg":
            ids[name] = TaskId(name := f"{folder}:{job}", name, package=folder)
            tasks.append(task(name, at, at + 1, ["libs/core:a"] if at else []))
    tasks[6] = task("libs/core:g", 4, 5, ["apps/web:a", "apps/api:a", "old/api:a"])
    page = show(report_page(record(*tasks, ids=ids), str, "t"))
    assert texts(page, ".node .name") == ["core:*", "web:*", "apps/api:*", "old/api:*"]
    lefts = page.eval_on_selector_all(".node", "all => all.map(node => node.getBoundingClientRect().left)")
    assert lefts[0] < min(lefts[1:])


def test_a_large_plan_says_what_limits_it_and_what_to_speed_up(show):
    needs = {f"mProject_ID{n:03}": [] for n in range(200)}
    needs["mAdd"] = list(needs)
    page = show(plan_page(plan_of(needs, dict.fromkeys(needs, 10), jobs=4), "t"))
    assert texts(page, ".advice dd")[:2] == [
        "The number of jobs sets the time; no order is faster.",
        "Halving every mProject* task saves 4m10s (49%).",
    ]


@pytest.mark.parametrize("opener", [".node[tabindex='0']", "td.name button[data-task]", ".pole button"])
def test_the_panel_takes_the_focus_and_gives_it_back(show, opener):
    page = show(failed_page())
    page.focus(opener)
    before = page.evaluate("document.activeElement.outerHTML.replace(/ class=.*?\" /, '')")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.matches('#details button')")
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.outerHTML.replace(/ class=.*?\" /, '')") == before


@pytest.mark.parametrize("seconds", [0.61, 0.65, 0.7, 7, 100_000])
def test_no_figure_is_cut_in_a_narrow_window(show, seconds):
    page = show(report_page(record(task("a", 0, seconds), task("b", 0, seconds / 3)), str, "t"), width=380)
    assert page.evaluate(CUT_TEXTS) == []


def test_the_timeline_selects_and_zooms(show):
    page = show(failed_page())
    bars = page.locator("[data-track=Actual] .bars.failed").bounding_box()
    page.mouse.click(bars["x"] + bars["width"] - 5, bars["y"] + 5)
    assert texts(page, "#details h2") == ["test@b"]
    drawing = page.locator("#timeline .canvas svg")
    width = drawing.bounding_box()["width"]
    page.click("[aria-label='Zoom in']")
    assert drawing.bounding_box()["width"] == 2 * width


def test_the_table_sorts_and_filters(show):
    page = show(failed_page())
    page.click("th button:text('Slack')")
    assert rows(page) == ["build", "test@*", "test@b", "test@a", "docs", "flaky", "lint", "fetch", "ship"]
    page.click("th button:text('Slack')")
    assert rows(page)[:3] == ["lint", "docs", "flaky"]
    page.fill("input", "TEST@")
    assert rows(page) == ["test@a", "test@b", "ship"]
    page.select_option("select", "failed")
    assert rows(page) == ["test@b"]


def test_the_keyboard_reaches_the_graph_the_timeline_and_the_table(show):
    page = show(plan_page(plan_of({"a": [], "b": ["a"], "c": ["b"]}), "chain"))
    page.focus(".pole li:last-child button")
    for keys, chosen in [
        ("Tab ArrowRight Enter", "b"),
        ("Escape Tab Tab ArrowRight ArrowRight", "b"),
        ("/ a Tab", "b"),
    ]:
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
    tasks = [
        task(name, 0, 1, state="failed", error=markup, reason=markup, branch=markup) for name in AWKWARD_NAMES
    ]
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
