from dataclasses import replace

import numpy as np
import pytest

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode
from reidloop_engine.evaluation.mislabelling import find_suspects, review_labels
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.training.task import Task
from reidloop_engine.update import train
from tests.support.files import person_folders, picture, pictures, saved
from tests.support.ingesting import site_of


def test_one_image_under_two_people_is_found_in_any_lossless_format():
    files = person_folders()
    files["p7/c1/copy.png"] = saved(decode(files["p2/c1/0.jpg"]), "PNG")
    files["p3/c1/twice.jpg"] = files["p3/c1/0.jpg"]
    summary, example = site_of(files).report.warnings
    assert summary.startswith("1 images appear under two people")
    assert example == "'p2/c1/0.jpg' (person 'p2') is the same image as 'p7/c1/copy.png' (person 'p7')."


def test_one_image_in_two_splits_is_found():
    files = pictures(
        f"{folder}/{person:04d}_c{camera}s1_0_00.jpg"
        for folder, camera, first in (
            ("bounding_box_train", 1, 1),
            ("query", 1, 5),
            ("bounding_box_test", 2, 5),
        )
        for person in (first, first + 1)
    )
    files["bounding_box_test/0005_c2s1_0_00.jpg"] = files["query/0005_c1s1_0_00.jpg"]
    summary, example = site_of(files).report.warnings
    assert summary.startswith("1 images appear in two splits")
    assert "(person '0005', gallery) is the same image as 'query/0005_c1s1_0_00.jpg'" in example


def test_a_camera_with_very_few_images_and_full_frames_are_named():
    odd = {"p0/cl/0.jpg": picture(100), "p1/c1/frame.jpg": picture(101, (320, 180))}
    cameras, frames = site_of(
        person_folders() | odd | {"p1/c1/large.jpg": picture(102, (200, 500))}
    ).report.warnings
    assert cameras.startswith("1 cameras have very few images, where the busiest has 22: 'cl' (1).")
    assert frames.startswith("1 images look like full frames, such as 'p1/c1/frame.jpg'")


def test_a_suspect_is_both_far_from_its_person_and_nearer_another():
    random = np.random.default_rng(0)
    vectors = np.repeat(np.eye(16, dtype=np.float32)[:8], 6, axis=0) + random.normal(0, 0.05, (48, 16))
    people, paths = [f"p{index // 6}" for index in range(48)], [f"{index}.jpg" for index in range(48)]
    vectors[20, 15] = 1  # occluded, but like nobody else
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    assert find_suspects(vectors, people, paths) == []
    people[0] = "p5"
    (found,) = find_suspects(vectors, people, paths)
    assert (found.path, found.person_id, found.nearest_person_id) == ("0.jpg", "p5", "p0")


@pytest.mark.slow
def test_a_model_trained_on_wrong_labels_points_them_out_within_its_budget(runtime):
    shots = [(person, camera, shot) for person in range(24) for camera in range(2) for shot in range(3)]
    photos = [GeneratedSite(0).photo(*shot) for shot in shots]
    wrong = {index: (shots[index][0] + 7) % 24 for index in range(0, 144, 25)}
    labels = [Label(f"p{wrong.get(index, shot[0])}") for index, shot in enumerate(shots)]
    images = ImageSet(labels, photos.__getitem__, [str(index) for index in range(144)])
    recipe = replace(QUICK, train=replace(QUICK.train, steps=30))
    checkpoints = train(Task(recipe, "a", images)).checkpoints
    embedder = checkpoints[(len(checkpoints) - 1) // 2].embedder

    found = {int(one.path) for one in review_labels(embedder, images, 256, runtime).suspects}
    assert len(found & wrong.keys()) >= 4
    assert len(found - wrong.keys()) <= 2
    assert 48 <= review_labels(embedder, images, 56, runtime).checked <= 56
