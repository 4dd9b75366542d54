from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from reidloop_services.models.schemas import IntervalView, Metrics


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
