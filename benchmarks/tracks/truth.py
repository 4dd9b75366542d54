"""A site of tracks with its true ids put back: the labelled baseline, and the measure of links."""

import csv
import io
import zipfile
from pathlib import Path


def read_truth(file: Path) -> dict[str, str]:
    """Each training image's person, by its path."""
    with file.open(newline="") as text:
        return {row["path"]: row["person_id"] for row in csv.DictReader(text)}


def labelled_archive(tracks: Path, truth: Path, folder: Path) -> Path:
    """The same images, with ids in place of tracks. It is written once."""
    archive = folder / f"{tracks.stem}-labelled.zip"
    if archive.exists():
        return archive
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    people, manifest, partial = read_truth(truth), io.StringIO(), archive.with_suffix(".part")
    writer = csv.DictWriter(manifest, ["path", "person_id", "camera", "split"], extrasaction="ignore")
    writer.writeheader()
    with zipfile.ZipFile(tracks) as source, zipfile.ZipFile(partial, "w") as target:
        for row in csv.DictReader(io.StringIO(source.read("manifest.csv").decode())):
            path = row["path"].removeprefix("./")
            writer.writerow(row | {"person_id": people.get(path, row["person_id"])})
            target.writestr(path, source.read(path))
        target.writestr("manifest.csv", manifest.getvalue())
    return partial.rename(archive)
