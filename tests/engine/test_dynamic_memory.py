from dataclasses import replace

import pytest

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.memory.building import Difficulty, build_memory, rate_difficulty, set_probe_aside
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.recipes.schema import MemoryRecipe
from tests.support.files import picture

DYNAMIC = replace(
    QUICK,
    network=replace(QUICK.network, transformer_blocks=1),
    memory=MemoryRecipe(people=8, epochs=0, dynamic=True),
)


def crossing(people):
    return ImageSet([Label(str(person), camera) for person in range(people) for camera in "ab"], picture)


@pytest.mark.parametrize(
    ("score", "earlier", "share"),
    [
        (90, [], 1),
        (90, [(60, 1), (80, 0.5)], 0.5),
        (70, [(60, 1), (80, 0.5)], 1),
        (50, [(60, 1), (80, 0.5)], 1.5),
        (50, [(60, 1), (55, 1)], 1),
    ],
)
def test_an_easy_site_gives_up_memory_that_a_hard_one_may_take(score, earlier, share):
    assert rate_difficulty(score, [Difficulty(*site) for site in earlier]) == (score, share)


def test_the_probe_is_a_fixed_number_of_people_who_are_not_trained_on():
    trained, probe = set_probe_aside(crossing(70), DYNAMIC)
    assert (len(trained.by_person), len(probe.by_person)) == (45, 25)
    assert not trained.by_person.keys() & probe.by_person.keys()
    assert set_probe_aside(crossing(49), DYNAMIC)[1] is set_probe_aside(crossing(70), QUICK)[1] is None


@pytest.mark.parametrize(("earlier", "people"), [(Difficulty(0, 1), 4), (Difficulty(100, 0.5), 12)])
def test_the_memory_takes_its_size_from_the_probes_score(runtime, earlier, people):
    site, model = crossing(50), Identifier(Embedder.from_pretrained(DYNAMIC.network, Pretrained()), 25)
    built = build_memory(site, [model], DYNAMIC, runtime, other_sites=[earlier])
    assert len(built.sources) == people
    assert built.sources.keys() <= set_probe_aside(site, DYNAMIC)[0].by_person.keys()
