"""Files in parts of a stated size, and joining them again. It needs only the standard library.

Each part is a zip with a slice of one or more files, and the list of all files.
"""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

FORMAT, LIST = 1, "kit.json"
OVERHEAD_PER_FILE = 1000  # bytes, for its line in the list and its headers in the zip
REPOSITORY = Path(__file__).resolve().parents[2]
PACKAGES = ("client", "engine")


class Packed(TypedDict):
    sha256: str
    first_part: int
    last_part: int


def import_path(folder: Path | None) -> list[str]:
    """The checkout need not be installed, and the wheels that were joined win over the machine's."""
    joined = [folder.resolve() / "site"] if folder else []
    return [str(path) for path in (REPOSITORY, *(REPOSITORY / name for name in PACKAGES), *joined)]


def split(files: Mapping[str, Path], target: Path, part_bytes: int) -> list[Path]:
    """In the order of `files`, so the first ones can be used before the last parts arrive."""
    room = part_bytes - OVERHEAD_PER_FILE * len(files)
    if room < part_bytes / 2:
        raise SystemExit(f"A part of {part_bytes:,} bytes is too small for {len(files)} files.")
    if any(target.glob("part-*.zip")):
        raise SystemExit(f"{target} holds parts already. Name a new folder.")
    listed, starts, end = dict[str, Packed](), {}, 0
    for name, path in files.items():
        starts[name], end = end, end + path.stat().st_size
        listed[name] = Packed(
            sha256=_digest(path),
            first_part=starts[name] // room,
            last_part=max(starts[name], end - 1) // room,
        )
    target.mkdir(parents=True, exist_ok=True)
    parts = [target / _part(number) for number in range(max(one["last_part"] for one in listed.values()) + 1)]
    for number, part in enumerate(parts):
        with zipfile.ZipFile(part, "w") as archive:
            archive.writestr(LIST, json.dumps({"format": FORMAT, "files": listed}))
            for name in (name for name, one in listed.items() if number in _numbers(one)):
                with files[name].open("rb") as file:
                    offset = file.seek(max(0, number * room - starts[name]))
                    archive.writestr(name, file.read((number + 1) * room - starts[name] - offset))
    return parts


def join(arrived: Path, folder: Path) -> list[str]:
    """Writes each file whose parts have all come, in this call or an earlier one. Gives the missing parts."""
    if not (new := sorted(arrived.glob("part-*.zip"))):
        raise SystemExit(f"{arrived} holds no part.")
    (kept := folder / "parts").mkdir(parents=True, exist_ok=True)
    listed = _checked_list(new[0])
    for part in new:
        if _checked_list(part) != listed:
            raise SystemExit(f"{new[0].name} and {part.name} were not packed together.")
        if part.resolve() != (kept / part.name).resolve():
            shutil.copyfile(part, kept / part.name)
    here = {part.name for part in kept.glob("part-*.zip") if _list_in(part) == listed}
    for name, packed in listed.items():
        parts, path = [*map(_part, _numbers(packed))], folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise SystemExit(f"The path {name!r} leaves the folder.")
        # A file that is written again looks new to the benchmarks' cache.
        if here.issuperset(parts) and not (path.exists() and _digest(path) == packed["sha256"]):
            _assemble(name, [kept / part for part in parts], folder)
    return sorted({_part(number) for packed in listed.values() for number in _numbers(packed)} - here)


def _assemble(name: str, parts: list[Path], folder: Path) -> None:
    path, partial = folder / name, folder / "joining"
    with partial.open("wb") as file:
        for part in parts:
            with zipfile.ZipFile(part) as archive:
                file.write(archive.read(name))
    if path.suffix == ".whl":
        with zipfile.ZipFile(partial) as wheel:
            wheel.extractall(folder / "site")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.rename(path)


def _checked_list(part: Path) -> dict[str, Packed]:
    try:
        with zipfile.ZipFile(part) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        return _list_in(part)
    except (zipfile.BadZipFile, KeyError):
        raise SystemExit(f"{part.name} is damaged. Send it again.") from None


def _list_in(part: Path) -> dict[str, Packed]:
    with zipfile.ZipFile(part) as archive:
        found = json.loads(archive.read(LIST))
    if found["format"] > FORMAT:
        raise SystemExit(f"{part.name} has format {found['format']}. Join it with the code that packed it.")
    return dict(found["files"])


def _numbers(packed: Packed) -> range:
    return range(packed["first_part"], packed["last_part"] + 1)


def _part(number: int) -> str:
    return f"part-{number + 1:03d}.zip"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
