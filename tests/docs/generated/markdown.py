"""The little Markdown that the generated pages need."""

GENERATED = "`make docs` writes this page from the code, so change the code and not the page."


def table(header, rows):
    lines = (f"| {' | '.join(map(_cell, row))} |" for row in (header, *rows))
    return "\n".join([next(lines), "|---" * len(header) + "|", *lines])


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def page(title, introduction, *parts):
    return "\n\n".join([f"# {title}", introduction.strip(), GENERATED, *parts]) + "\n"


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")
