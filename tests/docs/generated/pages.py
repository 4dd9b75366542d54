"""`make docs`: the reference pages that are written from the code."""

from pathlib import Path

from tests.docs.generated.commands import commands_page
from tests.docs.generated.pretrained import pretrained_page
from tests.docs.generated.recipes import recipes_page
from tests.docs.generated.routes import routes_page
from tests.docs.generated.settings import settings_page

REFERENCE = Path(__file__).parents[3] / "docs" / "reference"
PAGES = {
    "commands.md": commands_page,
    "pretrained.md": pretrained_page,
    "recipes.md": recipes_page,
    "routes.md": routes_page,
    "settings.md": settings_page,
}


def write_pages():
    for name, text in PAGES.items():
        (REFERENCE / name).write_text(text())


if __name__ == "__main__":
    write_pages()
