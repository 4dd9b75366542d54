"""What the API takes and returns for versions and their scores."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE
from reidloop_services.core.db.base import Json
from reidloop_services.sites.tables import ScoreKind

# A user's image. It is apart from `serving`, so that code which only carries one need not load torch.


Box = Annotated[list[int], Field(description="Left, top, width and height, in the upright image's pixels")]


class Photo(NamedTuple):
    name: str
    content: bytes
    box: Box | None = None  # where it lay in the image that was sent
    box_note: str | None = None


class DetectedPerson(BaseModel):
    box: Box
    confidence: float


class Detections(BaseModel):
    people: list[DetectedPerson] = Field(description="From left to right")


IF_ANY = Field(exclude_if=lambda value: value is None, json_schema_extra={"x-may-be-absent": True})


class Framing(BaseModel):
    """A reply about crops has neither field."""

    box: Annotated[Box | None, IF_ANY] = Field(None, description="The part of the first image that was used")
    box_note: Annotated[str | None, IF_ANY] = Field(None, description="Why a possible frame was used whole")

    @staticmethod
    def of(photos: Sequence[Photo]) -> dict[str, Any]:
        """Gives these fields for one person's images."""
        note = next((one.box_note for one in photos if one.box_note), None)
        return {"box": photos[0].box if photos else None, "box_note": note}


class IntervalView(BaseModel):
    """Where a figure lies with 95% confidence, if other people of the site had been held out."""

    model_config = ConfigDict(from_attributes=True)

    low: float
    high: float
    people: int = Field(description="Who have a query. For a label-free score, tracks")
    queries: int
    too_few: bool = Field(description="Whether they are too few to judge by")


class NewFootage(BaseModel):
    """The scores on people who were held out of the upload that made the version, in percent."""

    score: float
    parent_score: float = Field(description="Of the version's parent, on the same images")
    kind: ScoreKind = Field(description="If `label-free`, the scores are from tracks, and are no mAP")
    interval: IntervalView | None = Field(description="Of `score` less `parent_score`, person by person")


class ConfirmedPairs(BaseModel):
    """The mAP on those of the stored set's tracks that an operator confirmed in pairs."""

    score: float
    interval: IntervalView
    note: str = Field(description="How the pairs were chosen")


class Metrics(BaseModel):
    """In percent, and on the site's stored evaluation set, but for `new_footage`."""

    map: float | None = None
    rank1: float | None = None
    rank5: float | None = None
    rank10: float | None = None
    minp: float | None = None
    evaluation_set: str | None = Field(None, description="Its id. Scores are comparable only on the same set")
    evaluation_set_created_at: datetime | None = None
    note: str | None = Field(None, description="`single-camera`, `label-free` or `not measurable`")
    kind: ScoreKind = Field(
        "labelled", description="If `label-free`, the figures are from held-out tracks, and `map` is no mAP"
    )
    interval: IntervalView | None = Field(None, description="Of `map`. Earlier releases measured none")
    estimated_loss: float | None = Field(
        None,
        description="With no evaluation set: an estimate of the mAP lost since the parent",
    )
    new_footage: NewFootage | None = Field(None, description="If the version updated a site that was known")
    confirmed_pairs: ConfirmedPairs | None = Field(None, description="If held-out tracks were reviewed")


class GateCheck(BaseModel):
    passed: bool
    reason: str
    domain: str | None = Field(None, description="The site that it is about, if it is about one")
    interval: IntervalView | None = Field(None, description="Of the change that it judged, person by person")
    conclusive: bool | None = Field(None, description="Whether chance is ruled out; null with no interval")
    estimated_loss: float | None = Field(None, description="In mAP, where probes stood in for photographs")
    loss_from_best: float | None = Field(
        None, description="On a learned site: how far the version lies below the best that led to it"
    )
    best_version: int | None = Field(None, description="That best one. Null if it is the parent")
    new_footage: NewFootage | None = Field(None, description="If it judged the update's own footage")


class GateDecision(BaseModel):
    passed: bool
    checks: list[GateCheck]


class MapScores(BaseModel):
    """mAP on one site, or its label-free score. All on the same images."""

    old: float = Field(description="Of the parent")
    new: float = Field(description="Of this version, which is what re-embedding gives")
    forward: float = Field(description="Of this version, on the parent's vectors after the map")
    backward: float = Field(description="Of the parent, on this version's vectors after the map back")


class Threshold(BaseModel):
    false_match_rate: float = Field(description="The share of pairs of two people that reach the threshold")
    threshold: float
    calibrated: bool = Field(description="If not, it rests on too few pairs to hold that rate")


class ModelView(BaseModel):
    version: int
    parent: int | None
    live: bool
    fresh: bool
    domains: list[str]
    deleted_domains: list[str] = Field(
        description="Those of `domains` that are deleted. A new site of that name is not learned"
    )
    metrics: dict[str, Metrics] = Field(description="By site, on the newest set that it was scored on")
    earlier_metrics: dict[str, list[Metrics]] = Field(description="On the sets before that one, newest first")
    threshold: float = Field(
        description="For a false-match rate of 0.001; an estimate with no evaluation set"
    )
    thresholds: list[Threshold] = Field(description="The rates that a search can ask for")
    mapping: dict[str, MapScores] | None = Field(description="Null if it has no maps to its parent")
    gate: GateDecision
    recipe: Json
    base_recipe: str = Field(description="The shipped recipe that `recipe` is named after, or is nearest to")
    overrides: list[str] = Field(description="Where it differs from that. Only the network is inherited")
    created_at: datetime
    went_live_at: datetime | None = Field(None, description="The latest time; null if it never has")
    pruned_at: datetime | None = Field(None, description="Since then it cannot be promoted or exported")

    @property
    def is_provisional(self) -> bool:
        """Whether its default threshold rests on too few pairs."""
        return any(one.false_match_rate == FALSE_MATCH_RATE and not one.calibrated for one in self.thresholds)

    def has_learned(self, site: str) -> bool:
        return site in self.domains and site not in self.deleted_domains

    def scores_on(self, site: str) -> list[Metrics]:
        """One for each of the site's evaluation sets that it was scored on, newest first."""
        every = [self.metrics.get(site, Metrics()), *self.earlier_metrics.get(site, [])]
        return [scores for scores in every if scores.evaluation_set]

    def score_on(self, site: str, evaluation_set: str | None) -> Metrics | None:
        return next((one for one in self.scores_on(site) if one.evaluation_set == evaluation_set), None)


class Embeddings(BaseModel):
    model_version: int
    embeddings: list[list[float]]


class NewEvaluation(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `domains` must not score every site

    domains: list[Annotated[str, Field(max_length=1000)]] | None = Field(
        None, min_length=1, max_length=1000, description="By default, every site that keeps an evaluation set"
    )


class SiteComparison(BaseModel):
    """On the newest evaluation set that both versions were scored on, or else each on its own."""

    domain: str
    first: Metrics
    second: Metrics
    change: float | None = Field(description="The second's `map` less the first's; null if they share no set")
    interval: IntervalView | None = Field(
        description="Of the change, person by person; null unless both still have a diagnosis on that set"
    )


class RecipeDifference(BaseModel):
    field: str
    first: Any
    second: Any


class Comparison(BaseModel):
    first: int
    second: int
    sites: list[SiteComparison]
    recipe: list[RecipeDifference]


class CameraScores(BaseModel):
    """One camera's queries, on the other's gallery images alone. For tracks, the two are one camera."""

    query_camera: str
    gallery_camera: str
    map: float
    rank1: float
    interval: IntervalView


class DiagnosisView(BaseModel):
    model_version: int
    domain: str
    scores: Metrics
    cameras: list[CameraScores] = Field(description="The worst first. A single-camera set has none")


class SetImage(BaseModel):
    image: int = Field(description="Its place in the evaluation set")
    person_id: str | None
    camera: str | None
    track: str | None
    picture: str | None = Field(description="With `pictures`, the image as a `data:` URL")


class RankedImage(SetImage):
    rank: int
    similarity: float
    is_right: bool


class StrangerPair(BaseModel):
    first: SetImage
    second: SetImage
    similarity: float


class LabelFreeCause(BaseModel):
    """A track's score falls with the share of strangers' pairs that are as alike as its two ends."""

    similarity: float = Field(description="Of the track's first crop and its last")
    camera_gain: float = Field(description="What sharing a camera adds to any pair. It is taken off that")
    strangers_ahead: float = Field(description="The percentage of strangers' pairs that reach what is left")
    pairs: list[StrangerPair] = Field(description="A few of those, spread from the most alike to the least")


class WorstQuery(BaseModel):
    query: SetImage
    score: float = Field(description="Its average precision, or its label-free score, in percent")
    results: list[RankedImage] = Field(
        description="The first ten and then, if none of them is right, the first that is"
    )
    cause: LabelFreeCause | None = Field(
        None, description="What lowered a label-free score. Null for mAP, or if an earlier release scored it"
    )


class WorstQueries(BaseModel):
    model_version: int
    domain: str
    scores: Metrics
    queries: list[WorstQuery] = Field(description="The worst first, and one for each person at most")
