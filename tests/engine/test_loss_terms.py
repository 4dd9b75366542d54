from dataclasses import replace

import pytest
import torch

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer
from tests.support.files import picture


def test_a_steps_terms_add_up_to_its_loss():
    recipe = replace(
        QUICK,
        network=replace(QUICK.network, transformer_blocks=1),
        train=replace(QUICK.train, centre_weight=0.1, people_per_batch=2, images_per_person=2),
        replay=replace(QUICK.replay, affinity_distillation=1, people_per_batch=2, one_pass=False),
    )
    images = ImageSet([Label(person) for person in "112233"], picture)
    task = Task(recipe, "new", images, None, {"old": images})
    trainer = Trainer(task, Embedder(recipe.network), 2, Runtime(torch.device("cpu"), False), first=False)
    for loss in trainer.run():
        assert sum(trainer.terms.values()) == pytest.approx(loss, rel=1e-5)
        assert all(value > 0 for term, value in trainer.terms.items() if term != "distillation"), (
            trainer.terms
        )
    # The first step has nothing to distil, since the model is still its teacher.
    assert all(value > 1e-6 for value in trainer.terms.values()), trainer.terms
