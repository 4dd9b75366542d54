"""Taking erased people out of what jobs' results, messages and file names say of them."""

import re
from collections.abc import Collection, Iterable, Iterator

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import clean_id
from reidloop_engine.data.layouts import ids_in_path
from reidloop_services.core.db.base import Json
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.core.settings import Settings
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import discard_artifacts
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job

WITHHELD = "This message may have named a person, and was deleted with their data."
QUOTES_PATHS = ("unusable_upload", "unusable_data", "unreadable_image", "attempts_exhausted")

RECORDS = Kind(
    "erasure_records", "Digests of erased ids, to repeat a receipt and keep the person out", "Never deleted"
)
EXAMPLES = Kind(
    "report_examples",
    "A few paths and ids of each upload and import, to show how it was read",
    "The person is erased. An import's and a failed upload's also go at the upload's deadline",
)
HAS_EXAMPLES = Job.result["examples", 0, "path"].as_string().is_not(None)


class Mentions:
    def __init__(self, people: Collection[str] | None) -> None:
        """Their ids in the clean spelling, or None for everyone."""
        self._everyone, self._people = people is None, set(people or ())
        self.found = set[str]()  # those of a rejected file or an example, who may be known by nothing else
        # As words, or a short id would be found in every message.
        ids = "|".join(map(re.escape, sorted(self._people, key=len, reverse=True))) or "(?!)"
        self._words = re.compile(rf"(?<![^\W_])(?:{ids})(?![^\W_])")

    def out_of_report(self, report: Json) -> Json:
        """Of ingest's report, or of an import's result."""
        self.found.update(*(self._named_by(entry["path"]) for entry in report["rejected"]))
        kept: Json = {"rejected": [entry for entry in report["rejected"] if not self._are_named_by(entry)]}
        for field in {"warnings", "errors"} & report.keys():
            kept[field] = [WITHHELD if self._are_in(message) else message for message in report[field]]
        if "examples" in report:
            self.found |= self._people.intersection(entry["person_id"] for entry in report["examples"])
            kept["examples"] = [entry for entry in report["examples"] if not self._are_named_by(entry)]
        return report | kept

    def out_of_review(self, review: Json) -> Json:
        """Of the images that look mislabelled: the person's own, and those that may show them."""
        return review | {"suspects": [one for one in review["suspects"] if not self._are_named_by(one)]}

    def has_file_in(self, report: Json) -> bool:
        return any(map(self._are_named_by, report["rejected"]))

    def remove_from(self, jobs: Iterable[Job]) -> int:
        """Gives the number of results that named a file of theirs."""
        named = 0
        for job in jobs:
            if job.result and "rejected" in job.result:
                named += self.has_file_in(job.result)
                job.result = self.out_of_report(job.result)
            if job.error and job.error["code"] in QUOTES_PATHS and self._are_in(job.error["detail"]):
                job.error = job.error | {"detail": WITHHELD}
        return named

    def _are_named_by(self, entry: Json) -> bool:
        ids = {entry.get(field, "") for field in ("person_id", "nearest_person_id")}
        return self._everyone or bool(ids & self._people or self._named_by(entry["path"]))

    def _named_by(self, path: str) -> set[str]:
        """A manifest's paths may hold an id anywhere. A bare number is as likely a frame or a camera."""
        words = {word for word in self._words.findall(clean_id(path)) if not word.isdigit()}
        return self._people.intersection(ids_in_path(path)) | words

    def _are_in(self, message: str) -> bool:
        return self._everyone or bool(self._words.search(clean_id(message)))


def may_name_people(job: JobView) -> bool:
    """Whether it has an import's report, or an error that quotes paths."""
    return "rejected" in (job.result or {}) or (job.error is not None and job.error.code in QUOTES_PATHS)


def ids_in_report(report: Json | None) -> set[str]:
    """Its examples' ids, and whatever its rejected files' names may be the id of."""
    paths = [entry["path"] for entry in (report or {}).get("rejected", ())]
    shown = {entry["person_id"] for entry in examples_in(report)}
    return shown | {one for path in paths for one in (*ids_in_path(path), *re.findall(r"[^\W_]+", path))}


def examples_in(report: Json | None) -> list[Json]:
    return list((report or {}).get("examples", ()))


# The jobs of a site or a gallery that is deleted.


def abandon_jobs(session: Session, owned: ColumnElement[bool]) -> None:
    for job in session.scalars(select(Job).where(owned, Job.state.in_(ACTIVE))).all():
        scheduler.cancel(job)
    discard_artifacts(session, Artifact.job_id.in_(select(Job.id).where(owned)))
    Mentions(None).remove_from(session.scalars(select(Job).where(owned)))


class Records(PersonalData):
    backed_up = (Erasure,)
    kinds = (RECORDS, EXAMPLES)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        records = select(Erasure.owner_id, func.count(Erasure.person_digest)).group_by(Erasure.owner_id)
        for gallery_id, result in session.execute(select(Job.gallery_id, Job.result).where(HAS_EXAMPLES)):
            yield Held(EXAMPLES, gallery_id, amount=len(examples_in(result)))
        yield from (Held(RECORDS, owner_id, amount=count) for owner_id, count in session.execute(records))

    def known_ids(self, session: Session, place: Place) -> Iterator[str]:
        return (one for job in _jobs_of(session, place) for one in ids_in_report(job.result))

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people:
            mentions = Mentions(erasing.people)
            erasing.removed["id_records"] += mentions.remove_from(_jobs_of(session, erasing.place))
            erasing.found |= mentions.found


def _jobs_of(session: Session, place: Place) -> Iterator[Job]:
    return session.scalars(select(Job).where((Job.domain_id == place.id) | (Job.gallery_id == place.id)))
