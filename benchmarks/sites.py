"""The benchmark's archives, ingested once and kept as packs, as the service keeps them."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import typer

from benchmarks.cache import Stage
from reidloop_engine.data.image_set import ImageSet, read_pack, write_pack
from reidloop_engine.data.ingest import ingest
from reidloop_engine.linking.site import spread


@dataclass(frozen=True)
class Sites:
    archives: Path  # a site is named by its zip's path from here, without the suffix
    cache: Path

    def pack(self, site: str, split: str) -> str:
        """The name of the site's `train` or `evaluation` pack. Equal images get one name in any archive."""
        packs = self.ingested(site).value()
        if split not in packs:
            raise typer.BadParameter(f"{site}.zip has no {split} images.")
        return packs[split]

    def open(self, pack: str) -> ImageSet:
        return read_pack((self.cache / pack).open("rb"))

    def ingested(self, site: str) -> Stage[dict[str, str]]:
        archive = self.archives / f"{site}.zip"
        if not archive.is_file():
            raise typer.BadParameter(f"{self.archives} lacks {archive.name}.")
        identity = (str(archive.resolve()), archive.stat().st_size, archive.stat().st_mtime)
        return Stage(self.cache, "ingest", identity, lambda: self._ingest(archive))

    def _ingest(self, archive: Path) -> dict[str, str]:
        with ingest(archive) as site:
            if site.report.errors:
                raise typer.BadParameter(f"{archive.name}: {site.report.errors[0]}")
            sets = {"train": site.train, "evaluation": site.evaluation}
            return {split: self._store(images, archive.stem) for split, images in sets.items() if images}

    def _store(self, images: ImageSet, site: str) -> str:
        digest = hashlib.sha256(repr([*images.labels, *images.tracks]).encode())

        def read(index: int) -> bytes:
            digest.update(content := images.read(index))
            return content

        partial = self.cache / f"{site}.part"
        with partial.open("wb") as file:
            write_pack(replace(images, read=read), file)
        return partial.rename(self.cache / f"pack-{digest.hexdigest()[:16]}").name


@dataclass(frozen=True)
class SmallerSites(Sites):
    """The same tests, and a training set that a CPU can learn to the end."""

    people: int
    images_per_person: int = 4

    def pack(self, site: str, split: str) -> str:
        whole = super().pack(site, split)
        if split != "train":
            return whole
        settings = (whole, self.people, self.images_per_person)
        return Stage(self.cache, "cut", settings, lambda: self._cut(self.open(whole), site)).value()

    def _cut(self, images: ImageSet, site: str) -> str:
        # A person's images lie camera by camera, so even steps through them keep several cameras.
        people = [*images.by_person.values()][: self.people]
        kept = [index for own in people for index in spread(own, self.images_per_person)]
        return self._store(images.at(kept), site)


@dataclass(frozen=True)
class SmallerTests(Sites):
    """The same training sets, and tests that a CPU can score many times."""

    images_per_person: int = 5  # a query, and the rest in the gallery

    def pack(self, site: str, split: str) -> str:
        whole = super().pack(site, split)
        if split == "train":
            return whole
        return Stage(
            self.cache, "thin", (whole, self.images_per_person), lambda: self._thin(whole, site)
        ).value()

    def _thin(self, pack: str, site: str) -> str:
        images, kept = self.open(pack), list[int]()
        for own in images.by_person.values():
            for split, most in (("query", 1), ("gallery", self.images_per_person - 1)):
                # The gallery is taken from the end, so that it is not all from the query's camera.
                found = [index for index in own if images.labels[index].split == split]
                kept += spread(found if split == "query" else found[::-1], most)
        return self._store(images.at(sorted(kept)), site)
