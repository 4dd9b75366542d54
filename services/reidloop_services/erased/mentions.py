"""File names and messages that name an erased person."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from reidloop_engine.data.layouts import ids_in_path
from reidloop_engine.data.listing import clean_id
from reidloop_services.db.base import Json
from reidloop_services.jobs.tables import Job

WITHHELD = "This message may have named a person, and was deleted with their data."
QUOTES_PATHS = ("unusable_upload", "unusable_data", "unreadable_image", "attempts_exhausted")


@dataclass(frozen=True)
class Mentions:
    person_id: str | None  # None for everyone

    def out_of_report(self, report: Json) -> Json:
        """Of ingest's report, or of an import's result."""
        rejected = [entry for entry in report["rejected"] if not self._are_named_by(entry["path"])]
        messages = {
            field: [WITHHELD if self._are_in(message) else message for message in report[field]]
            for field in ("warnings", "errors")
            if field in report
        }
        examples = [
            one
            for one in report.get("examples", ())
            if not (self._is(one["person_id"]) or self._are_named_by(one["path"]))
        ]
        return (
            report
            | messages
            | {"rejected": rejected}
            | ({"examples": examples} if "examples" in report else {})
        )

    def out_of_review(self, review: Json) -> Json:
        """Of the images that look mislabelled: the person's own, and those that may show them."""

        def names_them(suspect: Json) -> bool:
            people = suspect["person_id"], suspect["nearest_person_id"]
            return any(map(self._is, people)) or self._are_named_by(suspect["path"])

        return review | {"suspects": [one for one in review["suspects"] if not names_them(one)]}

    def has_file_in(self, report: Json) -> bool:
        """A person whose images were all rejected is known by nothing else."""
        return any(self._are_named_by(entry["path"]) for entry in report["rejected"])

    def remove_from(self, jobs: Iterable[Job]) -> int:
        """Gives the number of results that named a file of the person."""
        named = 0
        for job in jobs:
            if job.result and "rejected" in job.result:
                named += self.has_file_in(job.result)
                job.result = self.out_of_report(job.result)
            if job.error and job.error["code"] in QUOTES_PATHS and self._are_in(job.error["detail"]):
                job.error = job.error | {"detail": WITHHELD}
        return named

    def _is(self, person_id: str) -> bool:
        return self.person_id is None or clean_id(person_id) == clean_id(self.person_id)

    def _are_named_by(self, path: str) -> bool:
        """A manifest's paths may hold an id anywhere. A bare number is as likely a frame or a camera."""
        if self.person_id is None or clean_id(self.person_id) in ids_in_path(path):
            return True
        return not self.person_id.isdigit() and self._are_in(path)

    def _are_in(self, message: str) -> bool:
        if self.person_id is None:
            return True
        # As a word, or a short id would be found in every message.
        word = re.escape(clean_id(self.person_id) or self.person_id)
        return bool(re.search(rf"(?<![^\W_]){word}(?![^\W_])", clean_id(message)))


def ids_in_report(report: Json | None) -> set[str]:
    """Whatever its rejected files' names may be the id of. Some people are known by nothing else."""
    paths = [entry["path"] for entry in (report or {}).get("rejected", ())]
    return {one for path in paths for one in (*ids_in_path(path), *re.findall(r"[^\W_]+", path))}
