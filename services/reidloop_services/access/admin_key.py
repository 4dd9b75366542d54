"""The admin key."""

import tempfile
from contextlib import suppress

from reidloop_services.access.keys import new_secret
from reidloop_services.errors import InvalidError
from reidloop_services.settings import Settings


def admin_key(settings: Settings) -> str:
    """The key from the settings, or the one in the home folder, made on first use."""
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    path = settings.make_home() / "admin.key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=settings.home) as draft:  # its mode is 0600
            draft.write(f"{new_secret()}\n")
            draft.flush()
            with suppress(FileExistsError):  # two servers may start at once
                path.hardlink_to(draft.name)
    if key := path.read_text().strip():
        return key
    raise InvalidError("invalid_setting", f"{path} is empty. Delete it, and a new key will be made.")
