"""Reading a page's HTML without a browser."""

import html
import re

from markupsafe import escape


def words(page):
    """What it reads as, with single spaces."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", getattr(page, "text", page))).split())


def table_rows(page, name):
    table = re.search(rf'aria-label="{re.escape(escape(name))}".*?<tbody>(.*?)</tbody>', page.text, re.DOTALL)
    return [words(row) for row in re.findall(r"<tr.*?</tr>", table[1], re.DOTALL)]


def images(page):
    return [html.unescape(source) for source in re.findall(r'<img src="(/ui/(?!static).*?)"', page.text)]
