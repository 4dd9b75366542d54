"""The service's replies. They are plain dictionaries, so fields that a newer service adds come through."""

from typing import Any, Literal, TypedDict

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Role = Literal["admin", "trainer", "search", "read-only", "device"]


class Stage(TypedDict):
    name: str
    state: State | Literal["skipped"]
    attempt: int
    progress: float
    eta_seconds: float | None
    started_at: str | None
    finished_at: str | None
    details: dict[str, Any]


class JobError(TypedDict):
    code: str
    detail: str
    stage: str


class Job(TypedDict):
    id: str
    kind: str
    domain: str | None
    gallery: str | None
    state: State
    stages: list[Stage]
    error: JobError | None
    result: dict[str, Any] | None
    created_at: str
    finished_at: str | None


class Rejected(TypedDict):
    path: str
    reason: str


class Example(TypedDict):
    path: str
    person_id: str
    camera: str
    track_id: str
    split: str


class Report(TypedDict):
    layout: str | None
    images: int
    people: int
    cameras: int
    splits: dict[str, int]
    warnings: list[str]
    rejected: list[Rejected]
    errors: list[str]
    tracks: int
    examples: list[Example]


class Suspect(TypedDict):
    path: str
    person_id: str
    similarity: float
    nearest_person_id: str
    nearest_similarity: float


class LabelReview(TypedDict):
    checked: int
    images: int
    suspects: list[Suspect]
    format: int


class Transfer(TypedDict):
    id: str
    domain: str | None
    gallery: str | None
    bytes: int
    received_bytes: int
    missing: list[int]
    created_at: str
    expires_at: str


class Upload(TypedDict):
    id: str
    created_at: str
    retained_until: str | None
    purged_at: str | None
    report: Report | None
    label_review: LabelReview | None


class ExpiredSet(TypedDict):
    expired_at: str
    uploaded_at: str
    images: int
    kind: Literal["labelled", "label-free"]


class Domain(TypedDict):
    name: str
    created_at: str
    report: Report | None
    in_live_model: bool
    keep_evaluation_set: bool
    evaluation_retention_days: float | None
    evaluation_deadline_removed: bool
    evaluation_images: int
    evaluation_set_expires_at: str | None
    evaluation_set_uploaded_at: str | None
    expired_evaluation_set: ExpiredSet | None
    uploads: list[Upload]


class MemoryItem(TypedDict):
    person_id: str
    image_url: str
    model_labelled: bool
    group: int | None


Answer = Literal["same", "different", "unsure"]


class LinkedTrack(TypedDict):
    track: str
    camera: str
    image_urls: list[str]


class Link(TypedDict):
    id: int
    similarity: float
    tracks: list[LinkedTrack]
    answer: Answer | None


class LinkPrecision(TypedDict):
    value: float
    low: float
    high: float


class LinkSummary(TypedDict):
    upload_id: str | None
    proposed: int
    answered: int
    sample: int
    precision: LinkPrecision | None


class AnsweredLink(TypedDict):
    link: Link
    summary: LinkSummary


class PrivacyFigure(TypedDict):
    name: str
    value: str
    meaning: str
    direction: str


class PrivacyFinding(TypedDict):
    question: str
    answer: str
    risk: Literal["low", "unknown", "moderate", "high"]
    reason: str
    figures: list[PrivacyFigure]


class PrivacySummary(TypedDict):
    risk: Literal["low", "unknown", "moderate", "high"]  # the worst of the findings'
    headline: str
    findings: list[PrivacyFinding]


class Privacy(TypedDict):
    audited: bool
    note: str
    audit: dict[str, Any] | None  # docs/how-to/check-a-memory.md explains its figures
    summary: PrivacySummary | None


class Interval(TypedDict):
    low: float
    high: float
    people: int
    queries: int
    too_few: bool


class Metrics(TypedDict):
    map: float | None
    rank1: float | None
    rank5: float | None
    rank10: float | None
    minp: float | None
    note: str | None
    evaluation_set: str | None
    evaluation_set_created_at: str | None
    kind: Literal["labelled", "label-free"]
    interval: Interval | None
    estimated_loss: float | None


class SiteComparison(TypedDict):
    domain: str
    first: Metrics
    second: Metrics
    change: float | None
    interval: Interval | None


class RecipeDifference(TypedDict):
    field: str
    first: Any
    second: Any


class Comparison(TypedDict):
    first: int
    second: int
    sites: list[SiteComparison]
    recipe: list[RecipeDifference]


class CameraScores(TypedDict):
    query_camera: str
    gallery_camera: str
    map: float
    rank1: float
    interval: Interval


class Diagnosis(TypedDict):
    model_version: int
    domain: str
    scores: Metrics
    cameras: list[CameraScores]


class SetImage(TypedDict):
    image: int
    person_id: str | None
    camera: str | None
    track: str | None
    picture: str | None


class RankedImage(SetImage):
    rank: int
    similarity: float
    is_right: bool


class StrangerPair(TypedDict):
    first: SetImage
    second: SetImage
    similarity: float


class LabelFreeCause(TypedDict):
    similarity: float
    camera_gain: float
    strangers_ahead: float
    pairs: list[StrangerPair]


class WorstQuery(TypedDict):
    query: SetImage
    score: float
    results: list[RankedImage]
    cause: LabelFreeCause | None


class WorstQueries(TypedDict):
    model_version: int
    domain: str
    scores: Metrics
    queries: list[WorstQuery]


class Losses(TypedDict):
    total: list[list[float]]
    terms: dict[str, list[list[float]]]


class GateCheck(TypedDict):
    passed: bool
    reason: str
    domain: str | None
    interval: Interval | None
    conclusive: bool | None
    estimated_loss: float | None
    loss_from_best: float | None
    best_version: int | None


class Gate(TypedDict):
    passed: bool
    checks: list[GateCheck]


class MapScores(TypedDict):
    old: float
    new: float
    forward: float
    backward: float


class Threshold(TypedDict):
    false_match_rate: float
    threshold: float
    calibrated: bool


class Model(TypedDict):
    version: int
    parent: int | None
    live: bool
    fresh: bool
    domains: list[str]
    deleted_domains: list[str]
    metrics: dict[str, Metrics]
    earlier_metrics: dict[str, list[Metrics]]
    threshold: float
    thresholds: list[Threshold]
    mapping: dict[str, MapScores] | None
    gate: Gate
    recipe: dict[str, Any]
    base_recipe: str
    overrides: list[str]
    created_at: str
    went_live_at: str | None
    pruned_at: str | None


class KeptVersion(TypedDict):
    version: int
    reason: str


class PurgedUpload(TypedDict):
    domain: str
    created_at: str
    links: int
    link_answers: int
    evaluation_images: int


class PromotionPreview(TypedDict):
    model_version: int
    purged_uploads: list[PurgedUpload]


class Pruning(TypedDict):
    pruned: list[int]
    kept: list[KeptVersion]
    memories: int
    memory_images: int
    dry_run: bool


class Licence(TypedDict):
    covers: str
    licence: str | None
    note: str | None


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class Exposure(TypedDict):
    domain: str
    measured_on_version: int | None
    auc: Estimate | None


class ModelCard(TypedDict):
    format: int
    version: int
    parent: int | None
    fresh: bool
    domains: list[str]
    deleted_domains: list[str]
    metrics: dict[str, Metrics]
    earlier_metrics: dict[str, list[Metrics]]
    threshold: float
    thresholds: list[Threshold]
    mapping: dict[str, MapScores] | None
    recipe: dict[str, Any]
    base_recipe: str
    overrides: list[str]
    created_at: str
    pruned_at: str | None
    usage: dict[str, str]
    licences: list[Licence]
    limits: list[str]
    membership: list[Exposure]


class Embeddings(TypedDict):
    model_version: int
    embeddings: list[list[float]]


class MadeBy(TypedDict):
    version: int
    items: int
    mapped: bool
    retained: dict[str, float]


class Gallery(TypedDict):
    name: str
    centre_cameras: bool
    centred_cameras: list[str] | None
    keep_images: bool
    retention_days: float | None
    group_people: bool
    item_count: int
    model_version: int | None
    versions: list[MadeBy] | None
    created_at: str


class Item(TypedDict):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: str | None
    captured_until: str | None
    track_id: str | None
    metadata: dict[str, Any] | None


class ItemDetails(Item):
    created_at: str
    image_url: str | None


class ItemVector(Item):
    model_version: int
    vector: list[float] | str


class NewItem(TypedDict):
    id: int


class Match(TypedDict):
    item_id: int
    person_id: str | None
    camera: str | None
    captured_at: str | None
    captured_until: str | None
    track_id: str | None
    metadata: dict[str, Any] | None
    score: float
    is_match: bool
    rerank_score: float | None


class SearchResult(TypedDict):
    model_version: int
    threshold: float
    false_match_rate: float | None
    false_alarm_rate: float | None
    calibrated: bool
    calibrated_on: Literal["gallery", "version"] | None
    note: str | None
    centred: bool
    items_without_time: int
    matches: list[Match]


class Erasure(TypedDict):
    owner_id: str
    person_digest: str | None
    digest_withheld: bool
    item_ids: list[int] | None
    job: Job


class Revocation(TypedDict):
    id: int
    created_at: str
    revoked_at: str


class GalleryOptions(TypedDict):
    centre_cameras: bool
    group_people: bool
    keep_images: bool
    retention_days: float | None


class Restrictions(TypedDict):
    as_of: str
    revoked_keys: list[Revocation]
    galleries: dict[str, GalleryOptions]
    counters: dict[str, int]
    evaluation_retention_days: dict[str, float]
    evaluation_deadlines_removed: list[str]


class Candidate(TypedDict):
    person_id: str | None
    item_id: int | None
    camera: str | None
    captured_at: str | None
    image_url: str | None
    score: float
    is_match: bool
    may_match: bool
    grouped_person: int | None
    grouped_items: int | None
    track: str | None
    model_labelled: bool
    picture: str | None


class Candidates(TypedDict):
    model_version: int
    threshold: float | None
    candidates: list[Candidate]
    more: bool
    more_match: bool
    more_may_match: bool
    uncut_videos: int
    unread_archives: int
    people_in_groups: int


class ErasurePreview(TypedDict):
    removed: dict[str, int]
    not_removed: list[str]
    restarted_jobs: list[str]
    linked_tracks: list[str]
    linked_item_ids: list[int]
    left_item_ids: list[int]
    unknown_person_ids: list[str]
    unknown_item_ids: list[int]
    unknown_grouped_people: list[int]
    unknown_tracks: list[str]
    unread: bool
    repeats: str | None


class Person(TypedDict):
    id: int
    person_id: str | None
    model_labelled: bool
    edited: bool
    sighting_count: int
    cameras: list[str]
    first_seen: str | None
    last_seen: str | None
    image_url: str | None


class Sighting(TypedDict):
    item_id: int
    camera: str | None
    captured_at: str | None
    captured_until: str | None
    created_at: str
    track_id: str | None
    person_id: str | None
    metadata: dict[str, Any] | None
    image_url: str | None


class Timeline(Person):
    sightings: list[Sighting]
    next_offset: int | None


class Share(TypedDict):
    domain: str | None
    gallery: str | None
    count: int
    objects: int
    bytes: int
    deadline: str | None


class Holding(TypedDict):
    kind: str
    count: int
    objects: int
    bytes: int
    why: str
    until: str
    deadline: str | None
    breakdown: list[Share]


class Key(TypedDict):
    id: int
    name: str
    role: Role
    galleries: list[str] | None
    state: Literal["active", "expired", "revoked"]
    created_at: str
    expires_at: str | None
    revoked_at: str | None


class NewKey(Key):
    key: str
    missing_galleries: list[str]


class Webhook(TypedDict):
    id: int
    url: str
    events: list[str]
    state: Literal["active", "needs_secret", "gone", "host_not_allowed"]
    created_at: str


class NewWebhook(Webhook):
    secret: str


class Delivery(TypedDict):
    id: int
    message_id: str
    event: str
    data: dict[str, Any]
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    outcome: str | None
    next_attempt_at: str | None
    created_at: str


class AuditEntry(TypedDict):
    id: int
    at: str
    key_id: int | None
    key_name: str
    role: Role
    action: str
    outcome: str
    domain: str | None
    gallery: str | None
    target: str | None
    job_id: str | None
    saw_images: bool
