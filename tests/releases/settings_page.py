"""docs/settings.md, from the settings' own fields."""

from pathlib import Path

from reidloop_services.settings import Settings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
HEAD = """\
# Settings

Each is a variable with the prefix `REIDLOOP_`, and an empty one counts as unset. A wrong value stops the
start with a message that names it. So does a name that looks like a misspelling of one below. The client's
own variables are [with the API](api.md).

`make snapshots` writes this page from the code.

| Setting | Default | Range | Meaning |
|---|---|---|---|
"""
BOUNDS = {"ge": "from", "gt": "over", "le": "up to", "lt": "under"}


def settings_page():
    def row(name, field):
        bounds = [
            f"{words} {getattr(rule, bound):,}"
            for rule in field.metadata
            for bound, words in BOUNDS.items()
            if hasattr(rule, bound)
        ]
        assert field.description, f"describe the setting {name}"
        cells = f"`{name.upper()}`", _shown(name, field.default), ", ".join(bounds), field.description
        return f"| {' | '.join(cells)} |\n"

    return HEAD + "".join(row(name, field) for name, field in Settings.model_fields.items())


def _shown(name, default):
    if default is None:
        return ""
    size = f" ({default / 2**30:g} GiB)" if name.endswith("_bytes") and default >= 2**30 else ""
    return f"`{str(default).lower() if isinstance(default, bool) else default}`{size}"
