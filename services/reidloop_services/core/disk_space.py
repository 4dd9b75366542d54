"""Checking for room before a deletion that must first write."""

import shutil
from pathlib import Path

from reidloop_services.core.errors import UnavailableError

SPARE_BYTES = 2**20


def require_room(folder: Path | str, needed: int) -> None:
    needed += SPARE_BYTES
    if (free := shutil.disk_usage(folder).free) < needed:
        raise UnavailableError(
            "disk_full",
            f"Erasing must first write up to {needed / 1e6:,.0f} MB, and the disk of {folder} has "
            f"{free / 1e6:,.1f} MB free. Free some space, and try again.",
        )
