"""The service's replies, as plain dictionaries, so fields that a newer service adds come through.

`make types` writes this file from the OpenAPI document. Do not edit it.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Answer: TypeAlias = Literal["same", "different", "unsure"]


Role: TypeAlias = Literal["admin", "trainer", "investigator", "search", "read-only", "device"]


State: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class AuditEntry(TypedDict):
    id: int
    at: str
    key_id: int | None
    key_name: str
    role: Literal["admin", "trainer", "investigator", "search", "read-only", "device"]
    action: str
    outcome: str
    domain: str | None
    gallery: str | None
    target: str | None
    job_id: str | None
    saw_images: bool


class Camera(TypedDict):
    camera: str
    items: int
    drift: float | None
    drifted: bool | None
    reason: Literal["changed", "new"] | None
    since: str | None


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
    box: NotRequired[list[int] | None]
    box_note: NotRequired[str | None]
    model_version: int
    threshold: float | None
    candidates: list[Candidate]
    more: bool
    more_match: bool
    more_may_match: bool
    uncut_videos: int
    unread_archives: int
    people_in_groups: int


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


class DetectedPerson(TypedDict):
    box: list[int]
    confidence: float


class Embeddings(TypedDict):
    model_version: int
    embeddings: list[list[float]]


class ErasurePreview(TypedDict):
    removed: dict[str, int]
    removed_from_sites: dict[str, dict[str, int]]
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


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class Example(TypedDict):
    path: str
    person_id: str
    camera: str
    track_id: str
    split: str


class ExpiredSet(TypedDict):
    expired_at: str
    uploaded_at: str
    images: int
    kind: Literal["labelled", "label-free"]


class Exposure(TypedDict):
    domain: str
    measured_on_version: int | None
    auc: Estimate | None


class GalleryOptions(TypedDict):
    keep_images: bool
    retention_days: float | None
    centre_cameras: bool
    group_people: bool
    recording_url: str | None


class Interval(TypedDict):
    low: float
    high: float
    people: int
    queries: int
    too_few: bool


class ItemDetails(TypedDict):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: str | None
    captured_until: str | None
    track_id: str | None
    metadata: dict[str, Any] | None
    created_at: str
    image_url: str | None


class ItemVector(TypedDict):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: str | None
    captured_until: str | None
    track_id: str | None
    metadata: dict[str, Any] | None
    model_version: int
    vector: list[float] | str


class Item(TypedDict):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: str | None
    captured_until: str | None
    track_id: str | None
    metadata: dict[str, Any] | None
    box: NotRequired[list[int] | None]
    box_note: NotRequired[str | None]


class JobError(TypedDict):
    code: str
    detail: str
    stage: str


class KeptVersion(TypedDict):
    version: int
    reason: str


class Key(TypedDict):
    id: int
    name: str
    role: Literal["admin", "trainer", "investigator", "search", "read-only", "device"]
    galleries: list[str] | None
    state: Literal["active", "expired", "revoked"]
    created_at: str
    expires_at: str | None
    revoked_at: str | None


class Licence(TypedDict):
    covers: str
    licence: str | None
    note: str | None


class LinkPrecision(TypedDict):
    value: float
    low: float
    high: float


class LinkSummary(TypedDict):
    upload_id: str | None
    proposed: int
    answered: int
    confirmed_pairs: int
    sample: int
    precision: LinkPrecision | None


class Linkage(TypedDict):
    model: float
    pretrained: float
    chance: float
    people: int


class LinkedTrack(TypedDict):
    track: str
    camera: str
    image_urls: list[str]


class Losses(TypedDict):
    total: list[list[float]]
    terms: dict[str, list[list[float]]]


class MadeBy(TypedDict):
    version: int
    items: int
    mapped: bool
    retained: dict[str, float]


class MapScores(TypedDict):
    old: float
    new: float
    forward: float
    backward: float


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
    url: str | None


class MemoryItem(TypedDict):
    person_id: str
    image_url: str
    model_labelled: bool
    group: int | None


class NewFootage(TypedDict):
    score: float
    parent_score: float
    kind: Literal["labelled", "label-free"]
    interval: Interval | None


class NewItem(TypedDict):
    id: int


class NewKey(TypedDict):
    id: int
    name: str
    role: Literal["admin", "trainer", "investigator", "search", "read-only", "device"]
    galleries: list[str] | None
    state: Literal["active", "expired", "revoked"]
    created_at: str
    expires_at: str | None
    revoked_at: str | None
    key: str
    missing_galleries: list[str]


class NewWebhook(TypedDict):
    id: int
    url: str
    events: list[str]
    state: Literal["active", "needs_secret", "gone", "host_not_allowed"]
    created_at: str
    secret: str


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


class Presence(TypedDict):
    members: int
    others: int
    auc: Estimate | None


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
    risk: Literal["low", "unknown", "moderate", "high"]
    headline: str
    findings: list[PrivacyFinding]


class Pruning(TypedDict):
    pruned: list[int]
    kept: list[KeptVersion]
    memories: int
    memory_images: int
    dry_run: bool


class PurgedUpload(TypedDict):
    domain: str
    created_at: str
    links: int
    link_answers: int
    evaluation_images: int


class RankedImage(TypedDict):
    image: int
    person_id: str | None
    camera: str | None
    track: str | None
    picture: str | None
    rank: int
    similarity: float
    is_right: bool


class RecipeDifference(TypedDict):
    field: str
    first: Any
    second: Any


class RecordingExample(TypedDict):
    recording: str
    camera: str
    start: str | None


class Regrouping(TypedDict):
    outdated: int
    regrouping: int


class Rejected(TypedDict):
    path: str
    reason: str


class Resemblance(TypedDict):
    ssim: float
    highest_ssim: float
    head_ssim: float
    perceptual_distance: float
    head_perceptual_distance: float


class Revocation(TypedDict):
    id: int
    created_at: str
    revoked_at: str


class SearchResult(TypedDict):
    threshold: float
    false_match_rate: float | None
    false_alarm_rate: float | None
    calibrated: bool
    calibrated_on: Literal["gallery", "version"] | None
    note: str | None
    box: NotRequired[list[int] | None]
    box_note: NotRequired[str | None]
    model_version: int
    centred: bool
    items_without_time: int
    matches: list[Match]


class SetImage(TypedDict):
    image: int
    person_id: str | None
    camera: str | None
    track: str | None
    picture: str | None


class Share(TypedDict):
    domain: str | None
    gallery: str | None
    count: int
    objects: int
    bytes: int
    deadline: str | None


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
    url: str | None


class Splits(TypedDict):
    train: int
    query: int
    gallery: int


class StageTotal(TypedDict):
    name: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
    progress: float
    eta_seconds: float | None
    parts: int
    parts_done: int
    started_at: str | None
    finished_at: str | None


class Stage(TypedDict):
    name: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
    attempt: int
    progress: float
    eta_seconds: float | None
    started_at: str | None
    finished_at: str | None
    details: dict[str, Any]


class StrangerPair(TypedDict):
    first: SetImage
    second: SetImage
    similarity: float


class Suspect(TypedDict):
    path: str
    person_id: str
    similarity: float
    nearest_person_id: str
    nearest_similarity: float


class Threshold(TypedDict):
    false_match_rate: float
    threshold: float
    calibrated: bool


class Timeline(TypedDict):
    id: int
    person_id: str | None
    model_labelled: bool
    edited: bool
    sighting_count: int
    cameras: list[str]
    first_seen: str | None
    last_seen: str | None
    image_url: str | None
    sightings: list[Sighting]
    next_offset: int | None


class Transfer(TypedDict):
    id: str
    domain: str | None
    gallery: str | None
    bytes: int
    received_bytes: int
    missing: list[int]
    created_at: str
    expires_at: str


class Webhook(TypedDict):
    id: int
    url: str
    events: list[str]
    state: Literal["active", "needs_secret", "gone", "host_not_allowed"]
    created_at: str


class Attack(TypedDict):
    auc: Estimate
    true_positives: Estimate | None


class CameraScores(TypedDict):
    query_camera: str
    gallery_camera: str
    map: float
    rank1: float
    interval: Interval


class ConfirmedPairs(TypedDict):
    score: float
    interval: Interval
    note: str


class Copying(TypedDict):
    copies: int
    highest_likeness: float
    memory: Resemblance
    photographs: Resemblance | None


class Gallery(TypedDict):
    name: str
    keep_images: bool
    retention_days: float | None
    centre_cameras: bool
    centred_cameras: list[str] | None
    group_people: bool
    recording_url: str | None
    item_count: int
    model_version: int | None
    versions: list[MadeBy] | None
    created_at: str


class GateCheck(TypedDict):
    passed: bool
    reason: str
    domain: str | None
    interval: Interval | None
    conclusive: bool | None
    estimated_loss: float | None
    loss_from_best: float | None
    best_version: int | None
    new_footage: NewFootage | None


class Gate(TypedDict):
    passed: bool
    checks: list[GateCheck]


class Holding(TypedDict):
    kind: str
    count: int
    objects: int
    bytes: int
    why: str
    until: str
    deadline: str | None
    breakdown: list[Share]


class Job(TypedDict):
    id: str
    kind: str
    domain: str | None
    gallery: str | None
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    stages: list[Stage]
    stage_totals: list[StageTotal]
    eta_seconds: float | None
    error: JobError | None
    result: dict[str, Any] | None
    created_at: str
    finished_at: str | None


class LabelFreeCause(TypedDict):
    similarity: float
    camera_gain: float
    strangers_ahead: float
    pairs: list[StrangerPair]


class LabelReview(TypedDict):
    checked: int
    images: int
    suspects: list[Suspect]
    format: int


class Link(TypedDict):
    id: int
    similarity: float
    reason: Literal["doubtful", "near_miss", "sample", "held_out"]
    tracks: list[LinkedTrack]
    answer: Literal["same", "different", "unsure"] | None


class Membership(TypedDict):
    members: int
    withheld: int
    by_pixels: Attack | None
    by_embedding: Attack | None
    by_regression: Attack | None


class Metrics(TypedDict):
    map: float | None
    rank1: float | None
    rank5: float | None
    rank10: float | None
    minp: float | None
    evaluation_set: str | None
    evaluation_set_created_at: str | None
    note: str | None
    kind: Literal["labelled", "label-free"]
    interval: Interval | None
    estimated_loss: float | None
    new_footage: NewFootage | None
    confirmed_pairs: ConfirmedPairs | None


class ModelCard(TypedDict):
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
    format: int
    usage: dict[str, str]
    licences: list[Licence]
    limits: list[str]
    membership: list[Exposure]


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


class PromotionPreview(TypedDict):
    model_version: int
    purged_uploads: list[PurgedUpload]


class Report(TypedDict):
    layout: str | None
    images: int
    people: int
    cameras: int
    splits: Splits
    warnings: list[str]
    rejected: list[Rejected]
    errors: list[str]
    tracks: int
    examples: list[Example]
    recordings: list[RecordingExample]


class Restrictions(TypedDict):
    as_of: str
    revoked_keys: list[Revocation]
    galleries: dict[str, GalleryOptions]
    counters: dict[str, int]
    evaluation_retention_days: dict[str, float]
    evaluation_deadlines_removed: list[str]


class SiteComparison(TypedDict):
    domain: str
    first: Metrics
    second: Metrics
    change: float | None
    interval: Interval | None


class Upload(TypedDict):
    id: str
    created_at: str
    retained_until: str | None
    purged_at: str | None
    report: Report | None
    label_review: LabelReview | None


class WorstQuery(TypedDict):
    query: SetImage
    score: float
    results: list[RankedImage]
    cause: LabelFreeCause | None


class AnsweredLink(TypedDict):
    link: Link
    summary: LinkSummary


class Audit(TypedDict):
    ceiling: float | None
    flagged: bool
    images: int
    people_left_out: int
    copying: Copying | None
    linkage: Linkage | None
    membership: Membership | None
    notes: list[str]
    format: int
    presence: Presence | None
    weights: Presence | None
    people_per_image: int


class Comparison(TypedDict):
    first: int
    second: int
    sites: list[SiteComparison]
    recipe: list[RecipeDifference]


class Diagnosis(TypedDict):
    model_version: int
    domain: str
    scores: Metrics
    cameras: list[CameraScores]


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


class Erasure(TypedDict):
    owner_id: str
    person_digest: str | None
    digest_withheld: bool
    item_ids: list[int] | None
    job: Job


class Privacy(TypedDict):
    audited: bool
    note: str
    audit: Audit | None
    summary: PrivacySummary | None


class WorstQueries(TypedDict):
    model_version: int
    domain: str
    scores: Metrics
    queries: list[WorstQuery]
