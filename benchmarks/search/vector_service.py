"""The real services with the network left out, so that a gallery can be filled with given vectors."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime

import numpy as np
from sqlalchemy import select

from reidloop_engine.search import Vectors
from reidloop_engine.search.profile import ProfiledIndex
from reidloop_engine.search.ranking import Ranking
from reidloop_services.core.context import Context
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.enrolment import insert_items
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.index.building import maintain_indexes, run_index
from reidloop_services.galleries.schemas import GalleryOptions, Match
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.galleries.service import find_gallery, put_gallery
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.scheduler import claim
from reidloop_services.jobs.tables import Stage
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.updates.promotion import PROMOTION, PromotionRequest

GALLERY = "crowd"


def as_photo(vector: Vectors) -> Photo:
    return Photo("a vector", vector.tobytes())


class _NoNetwork(ModelServer):
    def embed(self, version: Version, photos: Sequence[Photo]) -> Vectors:
        return np.array([np.frombuffer(photo.content, np.float32) for photo in photos])


class VectorService:
    def __init__(self, settings: Settings) -> None:
        self.context = Context.open(settings, send=lambda queue, stage_id: None)
        self.models = _NoNetwork(self.context)
        self.searcher = Searcher(self.models)

    def create(self) -> None:
        migrate(self.context.db)
        self.context.store.prepare()
        with self.context.db.write() as session:
            job = PROMOTION.create(session, PromotionRequest(version=1))
            session.add(
                Version(version=1, job_id=job.id, live=True, fresh=True, recipe={}, weights_key="", gate={})
            )
        # Not centred, since recall is measured against an exact search of the plain vectors.
        put_gallery(self.context, GALLERY, GalleryOptions(retention_days=30, centre_cameras=False))

    def add(self, labels: Sequence[tuple[str, str, datetime]], vectors: Vectors) -> None:
        entries = [Entry(Photo("", b""), *one) for one in labels]
        with self.context.db.write() as session:
            insert_items(
                session, find_gallery(session, GALLERY), 1, entries, {1: vectors}, [None] * len(entries)
            )

    def build_index(self) -> None:
        """As the sweeper and a worker do."""
        maintain_indexes(self.context)
        with self.context.db.read() as session:
            stage_id = session.scalars(select(Stage.id).filter_by(name="index")).one()
        while lease := claim(self.context, stage_id):
            run_index(Attempt(self.context, lease))

    def search(self, query: Vectors, k: int, filters: Filters, ranking: Ranking | None = None) -> list[Match]:
        return self.searcher.search(GALLERY, [as_photo(query)], k, filters, ranking).matches

    def index(self) -> AbstractContextManager[ProfiledIndex]:
        with self.context.db.read() as session:
            return self.searcher.indexes.current(find_gallery(session, GALLERY), 1)
