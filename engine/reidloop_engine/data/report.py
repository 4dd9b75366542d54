"""What ingest, and later the trained model, found in an upload."""

from dataclasses import dataclass, field

from reidloop_engine.data.listing import Rejected

WOULD_DELETE_LABELS = (
    "This upload is for evaluation only, so it would delete the site's labelled evaluation set. "
    "To replace that set, send the upload with `replace_evaluation_set` (`--replace-evaluation-set`). "
    "To keep it, upload these images as a site of their own."
)


@dataclass
class Splits:
    train: int = 0
    query: int = 0
    gallery: int = 0


@dataclass(frozen=True)
class Example:
    """How one path was read. An empty text says that it gave none."""

    path: str
    person_id: str
    camera: str
    track_id: str
    split: str


@dataclass
class Report:
    layout: str | None = None
    images: int = 0
    people: int = 0  # those with a given id
    cameras: int = 0
    splits: Splits = field(default_factory=Splits)
    warnings: list[str] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    tracks: int = 0
    examples: list[Example] = field(default_factory=list, compare=False)  # they differ by the wrapping folder


@dataclass(frozen=True)
class Suspect:
    """An image that looks mislabelled. The similarities are cosines, to the mean of a person's images."""

    path: str
    person_id: str
    similarity: float
    nearest_person_id: str  # among the people who were checked
    nearest_similarity: float


@dataclass(frozen=True)
class LabelReview:
    checked: int
    images: int  # in the training set
    suspects: list[Suspect]
    format: int = 1
