from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from reidloop_engine.data.image_set import ImageSet, Label, Track
from reidloop_engine.errors import DataError
from reidloop_engine.memory.memory import MemoryImage
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.steps import Update

RECIPE = replace(
    QUICK,
    network=replace(QUICK.network, transformer_blocks=1),
    replay=replace(QUICK.replay, style_weight=0),
    train=replace(QUICK.train, steps=None, max_cpu_steps=7),
)


def people(*ids):
    return ImageSet([Label(one) for one in ids], None)


def test_each_site_keeps_its_own_people_and_finds_its_classifier_rows():
    past = {"a": SimpleNamespace(memory=[MemoryImage("2", b""), MemoryImage("9", b"")])}
    update = Update("b", people("1", "2/x"), RECIPE, past, together={"a": people("1", "2", "3")})
    trainer = update.trainer(None, None)

    assert trainer.steps == 14 or trainer.runtime.device.type != "cpu"
    assert [person.label for person in trainer.task.remembered_people] == [1, 5]
    assert trainer.task.class_domains == [0, 0, 0, 1, 1, 2]
    rows = trainer.model.classifier.weight
    (a, (of_a,)), (b, (of_b,)) = update.by_site([trainer.model])
    assert (a.domain, len(a.images), b.domain, len(b.images)) == ("a", 3, "b", 2)
    assert torch.equal(of_a.classifier.weight, rows)
    assert torch.equal(of_b.classifier.weight[:2], rows[3:5])


def test_a_site_of_unnamed_tracks_is_refused_by_name():
    tracks = replace(people(""), tracks=[Track("gate", "1")])
    with pytest.raises(DataError, match="quay has tracks without person ids"):
        Update("b", people("1"), RECIPE, together={"quay": tracks}).trainer(None, None)
