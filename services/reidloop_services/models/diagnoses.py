"""Why a version scores as it does on a site. Ids and pictures come from the set, and are never copied."""

import base64

from pydantic import TypeAdapter
from sqlalchemy import select

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_engine.evaluation.diagnosis import BadQuery, CameraPair
from reidloop_services.core.context import Context
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.models.schemas import (
    CameraScores,
    DiagnosisView,
    LabelFreeCause,
    RankedImage,
    SetImage,
    StrangerPair,
    WorstQueries,
    WorstQuery,
)
from reidloop_services.models.service import find_version, metrics_of
from reidloop_services.models.tables import Score
from reidloop_services.sites.evaluation_sets import open_evaluation_set
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import EvaluationSet, StoredDiagnosis

NO_DIAGNOSIS = "diagnosis_not_found"
THUMBNAIL = (96, 192)
PAIRS, QUERIES = TypeAdapter(list[CameraPair]), TypeAdapter(list[BadQuery])


def get_diagnosis(context: Context, name: str, number: int) -> DiagnosisView:
    score, stored = _find(context, name, number)
    pairs = PAIRS.validate_python(stored.cameras)
    return DiagnosisView(
        model_version=number,
        domain=name,
        scores=metrics_of(score),
        cameras=[CameraScores.model_validate(pair, from_attributes=True) for pair in pairs],
    )


def worst_queries(context: Context, name: str, number: int, *, pictures: bool) -> WorstQueries:
    score, stored = _find(context, name, number)
    found = score.evaluation_set
    try:
        with open_evaluation_set(context, found.id) as images:
            if images is None:
                raise _missing(name, number)
            queries = [_view(one, found, images, pictures) for one in QUERIES.validate_python(stored.worst)]
    except MissingObjectError:  # it has just been replaced
        raise _missing(name, number) from None
    return WorstQueries(model_version=number, domain=name, scores=metrics_of(score), queries=queries)


def _find(context: Context, name: str, number: int) -> tuple[Score, StoredDiagnosis]:
    with context.db.read() as session:
        domain, version = find_domain(session, name), find_version(session, number)
        both = (
            select(Score, StoredDiagnosis)
            .join(EvaluationSet, EvaluationSet.id == Score.evaluation_set_id)
            .join(StoredDiagnosis, StoredDiagnosis.evaluation_set_id == EvaluationSet.id)
            .where(Score.version == number, StoredDiagnosis.job_id == version.job_id)
            .where(EvaluationSet.domain_id == domain.id, EvaluationSet.key.is_not(None))
        )
        if row := session.execute(both.order_by(EvaluationSet.created_at.desc())).first():
            return row[0], row[1]
    raise _missing(name, number)


def _missing(name: str, number: int) -> NotFoundError:
    return NotFoundError(
        NO_DIAGNOSIS,
        f"Version {number} has no diagnosis on the present evaluation set of {name!r}. "
        f"If the site keeps one, score the version on it: `reidloop models evaluate {number}`.",
    )


def _view(bad: BadQuery, found: EvaluationSet, images: ImageSet, pictures: bool) -> WorstQuery:
    def described(index: int) -> SetImage:
        label, track = images.labels[index], images.tracks[index] if images.tracks else None
        return SetImage(
            image=index,
            person_id=label.person_id or None,
            camera=label.camera if label.camera and found.has_cameras else None,
            track=track.track_id if track else None,
            picture=_thumbnail(images.read(index)) if pictures else None,
        )

    results = [
        RankedImage(
            **dict(described(one.image)), rank=one.rank, similarity=one.similarity, is_right=one.is_right
        )
        for one in bad.results
    ]
    cause = bad.cause and LabelFreeCause(
        similarity=next(one.similarity for one in results if one.is_right),
        camera_gain=bad.cause.camera_gain,
        strangers_ahead=bad.cause.strangers_ahead,
        pairs=[
            StrangerPair(first=described(one.first), second=described(one.second), similarity=one.similarity)
            for one in bad.cause.pairs
        ],
    )
    return WorstQuery(query=described(bad.image), score=bad.score, results=results, cause=cause)


def _thumbnail(content: bytes) -> str:
    image = decode(content)
    image.thumbnail(THUMBNAIL)
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(image)).decode()}"
