"""The page in Firefox. Playwright drives only its own build of that, so these go through Selenium."""

import shutil

import pytest
from pages.samples import CUT_TEXTS, barrier, failed_run, plan_of

from longpole.views.page.html import plan_page, report_page

# With no name resolved and these switched off, the browser reaches nothing but the page.
OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


@pytest.fixture(scope="module")
def firefox():
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("Firefox or geckodriver is not installed")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    for name, value in OFFLINE.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield browser


def show(firefox, tmp_path, source, width=1280):
    """In a frame, since Firefox allows no window as narrow as a phone's."""
    (tmp_path / "page.html").write_text(source, encoding="utf-8")
    (frame := tmp_path / "frame.html").write_text(f"<iframe src=page.html width={width} height=600></iframe>")
    firefox.get(frame.as_uri())
    firefox.switch_to.frame(0)

    def find(selector):
        return firefox.find_elements("css selector", selector)

    return find


def test_a_report_draws_and_answers_the_keyboard(firefox, tmp_path):
    from selenium.webdriver import Keys

    find = show(firefox, tmp_path, report_page(failed_run(), lambda name: "a line\n" * 60, "t"))
    assert (len(find(".node")), len(find("tbody tr")), len(find("#timeline .heading"))) == (8, 9, 2)
    assert find("#failures pre")[0].get_property("scrollTop") > 0
    (link,) = (button for button in find("td.name button") if button.text == "test@b")
    link.send_keys(Keys.ENTER)
    assert find("#details .wait")[1].text == "Then the resource db, for 4s, until test@a ended."
    assert firefox.switch_to.active_element == find("#details")[0]
    firefox.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert firefox.switch_to.active_element == link


def test_a_large_plan_fits_a_narrow_window(firefox, tmp_path):
    needs, traits = barrier(40, 40)
    plan = plan_of(needs, {name: 0.03 for name in needs if name not in traits}, traits)
    find = show(firefox, tmp_path, plan_page(plan, "t"), width=380)
    assert (len(find(".node")), len(find("#curve .column"))) == (2, 16)
    assert firefox.execute_script(f"return {CUT_TEXTS}") == []
    assert firefox.execute_script("return document.documentElement.scrollWidth") <= 380
