"""The weekly loop on a site of tracks: what an update reports of itself, and what a review is worth."""

import csv
import io
import random
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import typer

from benchmarks.changes import CHANGES
from benchmarks.lifelong import load_recipe
from benchmarks.tracks.learning import Tracks, Truth, link_quality
from benchmarks.tracks.truth import read_truth
from reidloop.cli.uploads import Overrides
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_engine.data.ingest import History, Site, ingest
from reidloop_engine.evaluation.diagnosis import score_people
from reidloop_engine.evaluation.evaluate import embed_set, evaluate, score_images
from reidloop_engine.evaluation.metrics import change_interval
from reidloop_engine.linking.site import Answers, Links
from reidloop_engine.memory.building import Difficulty
from reidloop_engine.memory.memory import MemoryImage
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.steps import Update
from reidloop_engine.style.network import StyleModel
from reidloop_engine.update import run_to_the_end
from reidloop_services.core.settings import Settings
from reidloop_services.updates.gate import Change, decide

WEEKS = 6
CHANGES_BY_WEEK = {3: "knock", 5: "haze"}  # to the busiest camera and to the next; both last
TRIALS = [("tracks", "crop"), ("tracks", "grey"), ("ids", "knock"), ("ids", "occlude")]  # each a second week
CLEAR_GAIN = 3
ANSWERS = 100
Rows = Sequence[Mapping[str, str]]


class Remembered(NamedTuple):
    memory: list[MemoryImage]
    ceiling: float | None
    difficulty: Difficulty | None = None
    style: StyleModel | None = None


class Model(NamedTuple):
    embedder: Embedder
    links: Links | None
    remembered: Remembered | None


@dataclass
class Footage:
    """A zip of tracks, from which uploads are made."""

    archive: zipfile.ZipFile
    truth: Mapping[str, str]
    stack: ExitStack

    @classmethod
    def open(cls, tracks: Path, truth: Path, stack: ExitStack) -> "Footage":
        return cls(stack.enter_context(zipfile.ZipFile(tracks)), read_truth(truth), stack)

    def rows(self, *splits: str) -> Rows:
        manifest = csv.DictReader(io.StringIO(self.archive.read("manifest.csv").decode()))
        return [row for row in manifest if row["split"] in splits]

    def people(self) -> list[Rows]:
        """Return each training person's rows. A track belongs to whom its first crop shows."""
        owners, rows = dict[tuple[str, str], str](), defaultdict(list)
        for row in self.rows("train"):
            rows[owners.setdefault((row["camera"], row["track_id"]), self.truth[row["path"]])].append(row)
        return [rows[person] for person in sorted(rows)]

    def with_ids(self, rows: Rows) -> Rows:
        return [{**row, "person_id": self.truth[row["path"]], "track_id": ""} for row in rows]

    def upload(self, *parts: tuple[Rows, Mapping[str, str]], history: History | None = None) -> Site:
        """Each part is some rows, and the change that each of their cameras has undergone."""
        file, manifest = io.BytesIO(), io.StringIO()
        writer = csv.DictWriter(manifest, ["path", "person_id", "camera", "track_id", "split"])
        writer.writeheader()
        with zipfile.ZipFile(file, "w") as target:
            for row, changes in ((row, changes) for rows, changes in parts for row in rows):
                content = self.archive.read(row["path"])
                if change := changes.get(row["camera"]):
                    content = encode_jpeg(CHANGES[change](decode(content)))
                target.writestr(row["path"], content)
                writer.writerow(row)
            target.writestr("manifest.csv", manifest.getvalue())
        file.seek(0)
        site = self.stack.enter_context(ingest(file, history=history))
        if site.report.errors:
            raise typer.BadParameter(site.report.errors[0])
        return site

    def test_set(self, people: int, changes: Mapping[str, str]) -> ImageSet:
        """Return the labelled test people, with two gallery images a camera, as the cameras are now."""
        chosen, seen, rows = (
            sorted({row["person_id"] for row in self.rows("query")})[:people],
            Counter[tuple[str, ...]](),
            [],
        )
        for row in self.rows("query", "gallery"):
            seen[place := (row["person_id"], row["camera"], row["split"])] += 1
            if row["person_id"] in chosen and seen[place] <= 2:
                rows.append(row)
        return _present(self.upload((rows, changes)).evaluation)


def weeks(
    tracks: Tracks, truth: Truth, test_people: int = 60, trials: bool = False, assignments: Overrides = None
) -> None:
    """Learn a site week by week while two cameras change, and compare reported gains with true ones."""
    recipe = load_recipe("default", assignments or [])
    with ExitStack() as stack:
        footage = Footage.open(tracks, truth, stack)
        people = footage.people()
        weekly = [[row for own in people[week::WEEKS] for row in own] for week in range(WEEKS)]
        cameras = [name for name, _ in Counter(row["camera"] for row in footage.rows("train")).most_common()]
        changes = [
            {
                camera: CHANGES_BY_WEEK[at]
                for camera, at in zip(cameras, CHANGES_BY_WEEK, strict=False)
                if at <= week
            }
            for week in range(1, WEEKS + 1)
        ]
        first = footage.upload((weekly[0], {}))
        stored = _present(first.evaluation)
        live = start = _learn(recipe, _present(first.train))
        true_scores: dict[tuple[Embedder, str], float] = {}
        signs = []

        def true_score(model: Model, changed: Mapping[str, str]) -> float:
            if (key := (model.embedder, repr(changed))) not in true_scores:
                images = footage.test_set(test_people, changed)
                true_scores[key] = evaluate(model.embedder, images, Runtime.detect()).map
            return true_scores[key]

        def update(name: str, parent: Model, rows: Rows, changed: Mapping[str, str], known: History) -> Model:
            site = footage.upload((rows, changed), history=known)
            model = _learn(recipe, _present(site.train), parent)
            old, new = (_change(parent, model, images) for images in (stored, _present(site.new_footage)))
            passed = decide(Settings(), "a", {"a": old}, ["a"], first=False, footage={"a": new}).passed
            before, after = true_score(parent, changed), true_score(model, changed)
            if abs(after - before) > CLEAR_GAIN:
                signs.append([one.gain * (after - before) > 0 for one in (new, old)])
            typer.echo(
                f"| {name} | {before:.1f} | {after - before:+.1f} | {new.gain:+.1f} | {old.gain:+.1f} | "
                f"{'passed' if passed else 'held'} |"
            )
            return model if passed else parent

        typer.echo("| Update | True mAP before | True gain | On new footage | On week 1's set | Gate |")
        of_tracks = History(has_held_out_tracks=True, can_be_estimated=True)
        for week in range(1, WEEKS):
            live = update(f"Week {week + 1}", live, weekly[week], changes[week], of_tracks)

        labelled = footage.upload(
            *((footage.with_ids(rows), changed) for rows, changed in zip(weekly, changes, strict=True)),
            (footage.rows("query", "gallery"), {}),  # so that nobody is held out of it
        )
        steps = WEEKS * Update("a", _present(first.train), recipe).plan(first=False).steps
        joint = _learn(
            replace(recipe, train=replace(recipe.train, steps=steps)), _present(labelled.train), last=True
        )
        ours, theirs = (true_score(model, changes[-1]) for model in (live, joint))
        typer.echo(
            f"The last week has {ours:.1f} mAP, and labelled training {theirs:.1f}: {ours / theirs:.0%}."
        )

        of_ids = History(evaluation_people=frozenset({"someone of week 1"}), can_be_estimated=True)
        for kind, change in TRIALS if trials else ():
            rows, known = (footage.with_ids(weekly[1]), of_ids) if kind == "ids" else (weekly[1], of_tracks)
            update(f"{change}, with {kind}", start, rows, {cameras[0]: change}, known)
        typer.echo(
            f"Of {len(signs)} true gains or losses above {CLEAR_GAIN}, new footage has the sign of "
            f"{sum(new for new, _ in signs)}, and week 1's set of {sum(old for _, old in signs)}."
        )


def review(
    tracks: Tracks, truth: Truth, people: int = 500, test_people: int = 175, assignments: Overrides = None
) -> None:
    """Learn a site again with true answers to the first pairs of its review, and to as many random links."""
    recipe = load_recipe("default", assignments or [])
    with ExitStack() as stack:
        footage = Footage.open(tracks, truth, stack)
        rows = [row for own in footage.people()[:people] for row in own]
        images = _present(footage.upload(([*rows, *footage.rows("query", "gallery")], {})).train)
        test = footage.test_set(test_people, {})
        shown = {
            track.key: Counter(footage.truth[images.paths[index]] for index in own).most_common(1)[0][0]
            for track, own in images.by_track.items()
        }

        def learn(name: str, pairs: Sequence[tuple[str, str]], linked: Collection[tuple[str, str]]) -> Links:
            answers = {pair: shown[pair[0]] == shown[pair[1]] for pair in pairs[:ANSWERS]}
            corrections = sum(same != (pair in linked) for pair, same in answers.items())
            model = _learn(recipe, images, answers=answers, last=True)
            assert model.links
            precision, recall = link_quality(images, model.links, footage.truth)
            score = evaluate(model.embedder, test, Runtime.detect()).map
            typer.echo(f"| {name} | {corrections} | {precision:.1%} | {recall:.1%} | {score:.1f} |")
            return model.links

        typer.echo("| Answers | That correct the model | Precision of links | Recall | mAP |")
        links = learn("None", [], [])
        linked = [
            (a, b) for a, b in combinations(sorted(links.people), 2) if links.people[a] == links.people[b]
        ]
        learn("Random links", random.Random(recipe.seed).sample(linked, len(linked)), linked)
        learn("The review's order", [(one.first, one.second) for one in links.proposals], linked)


def _learn(
    recipe: Recipe,
    images: ImageSet,
    parent: Model | None = None,
    answers: Answers | None = None,
    last: bool = False,
) -> Model:
    """The `last` of a lineage needs no memory."""
    past = {"a": parent.remembered} if parent and parent.remembered else {}
    update = Update("a", images, recipe, past, answers=answers or {})
    trainer = update.trainer(parent.embedder if parent else None, None)
    embedder, checkpoints, _ = run_to_the_end(trainer)
    if last:
        return Model(embedder, trainer.links, None)
    built = replace(update, links=trainer.links).condense(checkpoints)
    return Model(embedder, trainer.links, Remembered(built.images, recipe.memory.max_similarity))


def _change(parent: Model, model: Model, images: ImageSet) -> Change:
    old, new = (embed_set(one.embedder, images, Runtime.detect()) for one in (parent, model))
    return Change(
        score_images(images, old).map,
        score_images(images, new).map,
        "label-free" if images.is_held_out_tracks else "labelled",
        change_interval(score_people(images, old), score_people(images, new)),
    )


def _present(images: ImageSet | None) -> ImageSet:
    if images is None:
        raise typer.BadParameter("The site has too few tracks for this.")
    return images
