"""What the dashboard's browser tests share."""

import csv

from playwright.sync_api import expect

from cachebill.core.money import from_usd
from cachebill.views.figures import amount

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


def shown(usd):
    return amount(from_usd(usd))


def go(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1, name=view)).to_be_visible()


def download(page):
    with page.expect_download() as started:
        page.get_by_role("link", name="Download CSV").click()
    return list(csv.DictReader(started.value.path().read_text().splitlines()))
