"""The settings page, from the settings' own fields."""

from reidloop_services.core.settings import Settings
from tests.docs.generated.markdown import page, table

INTRODUCTION = """
Each setting is an environment variable with the prefix `REIDLOOP_`, and an empty one counts as unset. A wrong
value stops the start with a message that names it. So does a name that looks like a misspelling of one below.
The client's own variables are [described with the API](api.md#finding-the-service).
"""
BOUNDS = {"ge": "from", "gt": "over", "le": "up to", "lt": "under"}


def settings_page():
    rows = (_row(name, field) for name, field in Settings.model_fields.items())
    return page("Settings", INTRODUCTION, table(("Setting", "Default", "Range", "Meaning"), rows))


def _row(name, field):
    bounds = [
        f"{words} {getattr(rule, bound):,}"
        for rule in field.metadata
        for bound, words in BOUNDS.items()
        if hasattr(rule, bound)
    ]
    assert field.description, f"describe the setting {name}"
    return f"`{name.upper()}`", _shown(name, field.default), ", ".join(bounds), field.description


def _shown(name, default):
    if default is None:
        return ""
    size = f" ({default / 2**30:g} GiB)" if name.endswith("_bytes") and default >= 2**30 else ""
    return f"`{str(default).lower() if isinstance(default, bool) else default}`{size}"
