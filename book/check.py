"""Open every built page in Chromium: python book/check.py [HTML_FOLDER] [SCREENSHOT_FOLDER]

It fails on a formula that did not render, a broken link or image, a figure with no description, a
script error, an outside request, or sideways scrolling on a phone.
"""

import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlparse

from playwright.sync_api import Page, sync_playwright

FAULTS = """() => [
  ...[...document.querySelectorAll('mjx-merror')].map(e => 'bad formula: ' + e.title),
  ...[...document.querySelectorAll('.math')].filter(e => !e.querySelector('mjx-container'))
      .map(e => 'formula not rendered: ' + e.textContent),
  ...[...document.images].filter(e => !e.naturalWidth).map(e => 'broken image: ' + e.src),
  ...[...document.querySelectorAll('article img')].filter(e => !e.alt || e.alt.includes('_images'))
      .map(e => 'no description: ' + e.src),
  ...(document.documentElement.scrollWidth > innerWidth ? ['scrolls sideways'] : []),
]"""
RENDERED = "!document.querySelector('.math') || window.MathJax?.startup?.promise"


def faults(page: Page, path: Path) -> list[str]:
    found: list[str] = []

    def only_local(route) -> None:
        if route.request.url.startswith(("file:", "data:")):
            route.continue_()
        else:
            found.append(f"outside request: {route.request.url}")
            route.abort()

    page.route("**/*", only_local)
    page.on("pageerror", lambda error: found.append(f"script error: {error}"))
    page.goto(path.as_uri())
    page.wait_for_function(RENDERED)
    found += page.evaluate(FAULTS)
    for link in set(page.evaluate("[...document.links].map(a => a.href)")):
        address, anchor = urldefrag(link)
        if address.startswith("file:"):
            target = Path(unquote(urlparse(address).path))
            if not target.exists() or (
                anchor and f'id="{unquote(anchor)}"' not in target.read_text()
            ):
                found.append(f"broken link: {link}")
    return found


def main(folder: str = "book/_build/html", screenshots: str | None = None) -> None:
    root, failed = Path(folder).resolve(), False
    paths = [
        p for p in sorted(root.rglob("*.html")) if not p.relative_to(root).parts[0].startswith("_")
    ]
    if not paths or not shutil.which("chromium"):
        sys.exit("This needs a built book (make book) and chromium on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in paths:
            page = browser.new_page(viewport={"width": 400, "height": 800})
            for fault in faults(page, path):
                failed = True
                print(f"{path.relative_to(root)}: {fault}")
            if screenshots:
                page.set_viewport_size({"width": 900, "height": 800})
                page.screenshot(path=Path(screenshots) / f"{path.stem}.png", full_page=True)
            page.close()
    print(f"Checked {len(paths)} pages.")
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
