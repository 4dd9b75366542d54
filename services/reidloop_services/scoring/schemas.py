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


class WorstQuery(BaseModel):
    query: SetImage
    score: float = Field(description="Its average precision, or its label-free score, in percent")
    results: list[RankedImage] = Field(
        description="The first ten and then, if none of them is right, the first that is"
    )


class WorstQueries(BaseModel):
    model_version: int
    domain: str
    scores: Metrics
    queries: list[WorstQuery] = Field(description="The worst first, and one for each person at most")
