"""Versions, sites and galleries as rows and small objects, for tests that run no network."""

import io

from sqlalchemy import select

from reidloop_engine.data.image_set import ImageSet, Label, write_pack
from reidloop_engine.recipes.named import QUICK
from reidloop_services.core.db.base import new_id, next_number, now
from reidloop_services.core.storage import keys
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import find_gallery, put_gallery
from reidloop_services.galleries.tables import GalleryItem, GalleryVector
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.service import live_number, live_version
from reidloop_services.models.tables import Score, Version, VersionDomain
from reidloop_services.sites.tables import Domain, EvaluationSet, Memory, MemoryItem, Upload
from tests.support.jobs import add_finished_job


def marked(kind, person_id):
    """The content of that person's object."""
    return f"<{kind} of {person_id}>".encode()


def add_learned_version(context, site, *, live=True, map=50.0):
    """The live version's child. It remembers SITE-ann and SITE-bea, and is scored on SITE-cy and SITE-di."""
    with context.db.read() as session:
        known = session.scalar(select(Domain.id).where(Domain.name == site))
    domain_id, trained, tested = (
        known or new_id(),
        [f"{site}-ann", f"{site}-bea"],
        [f"{site}-cy", f"{site}-di"],
    )
    labels = [Label(one, split, split) for one in tested for split in ("query", "gallery")]
    pack = io.BytesIO()
    write_pack(ImageSet(labels, lambda index: marked("photograph", labels[index].person_id)), pack)

    def put(prefix, content):
        return context.store.put_bytes(f"{prefix}{new_id()}", content)

    images = {one: put(keys.memory(domain_id), marked("memory", one)) for one in trained}
    style_key, weights_key = put(keys.memory(domain_id), b"style"), put(keys.MODELS, b"weights")
    pack_key = put(keys.evaluation(domain_id), pack.getvalue())
    with context.db.write() as session:

        def add(row):
            session.add(row)
            session.flush()
            return row

        if not known:
            add(
                Domain(
                    id=domain_id,
                    number=next_number(session, Domain.number),
                    name=site,
                    keep_evaluation_set=True,
                )
            )
        upload = add(
            Upload(
                id=new_id(), domain_id=domain_id, train_people=trained, retained_until=now(), purged_at=now()
            )
        )
        job = add_finished_job(session, upload_id=upload.id)
        memory = add(Memory(domain_id=domain_id, job_id=job.id, style_key=style_key))
        session.add_all(
            MemoryItem(memory_id=memory.id, person_id=one, key=key) for one, key in images.items()
        )
        scored_on = add(
            EvaluationSet(
                domain_id=domain_id,
                upload_id=upload.id,
                key=pack_key,
                keep=True,
                people=tested,
                images=4,
                single_camera=False,
            )
        )
        parent = live_version(session)
        replayed = {entry.name: entry.memory_id for entry in (parent.domains if parent else ())} | {
            site: memory.id
        }
        if parent and live:
            parent.live = False
            session.flush()
        version = add(
            Version(
                version=next_number(session, Version.version),
                parent=parent and parent.version,
                job_id=job.id,
                live=live,
                fresh=parent is None,
                recipe=dump_recipe(QUICK),
                weights_key=weights_key,
                gate={"passed": live, "checks": []},
                domains=[
                    VersionDomain(position=position, name=name, memory_id=memory_id)
                    for position, (name, memory_id) in enumerate(replayed.items())
                ],
            )
        )
        scores = dict.fromkeys(("map", "rank1", "rank5", "rank10", "minp", "threshold"), map)
        add(Score(version=version.version, evaluation_set_id=scored_on.id, **scores))
    return version


def add_items(context, name, *person_ids):
    """With crops, and with vectors of the live version. Gives their ids."""
    put_gallery(context, name, GalleryOptions(keep_images=True))
    with context.db.read() as session:
        prefix = keys.gallery(find_gallery(session, name).id)
    crops = [context.store.put_bytes(f"{prefix}images/{new_id()}", marked("crop", one)) for one in person_ids]
    with context.db.write() as session:
        gallery = find_gallery(session, name)
        items = [
            GalleryItem(gallery_id=gallery.id, person_id=one, image_key=key, captured_at=now())
            for one, key in zip(person_ids, crops, strict=True)
        ]
        session.add_all(items)
        session.flush()
        gallery.version, gallery.last_item_id = live_number(session), items[-1].id
        session.add_all(
            GalleryVector(
                item_id=item.id, version=gallery.version, vector=b"\0\xff" + marked("vector", item.person_id)
            )
            for item in items
        )
    return [item.id for item in items]
