"""The README's picture: the top of a controller's report. Needs Chromium, and the test extra."""

import shutil
import sys

from playwright.sync_api import sync_playwright

import emulant


def photograph(result: object, path: str) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1200, "height": 690}, reduced_motion="reduce")
        page.set_content(emulant.report(result).html)
        for slider in page.locator("input").all():
            slider.press("End")
            slider.blur()
        page.screenshot(path=path)


if __name__ == "__main__":
    photograph(emulant.learn_controller("Pendulum-v1"), sys.argv[1])
