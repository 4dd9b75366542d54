import io

import pytest

from reidloop_engine.data.image_set import read_pack
from reidloop_engine.update import learn_site
from reidloop_services.models.serving import load_version
from reidloop_services.sites.schemas import NewDomainOptions, UpdateOptions
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.submit import create_domain, update_domain
from tests.support.files import zipped
from tests.support.jobs import run, work
from tests.support.learning import TINY_OPTIONS, footage, go_live

# Rates at which the rehearsed style shows in the weights.
CHANGES = ["network.transformer_blocks=1", "train.learning_rate=1e-3", "style.learning_rate=0.01"]
OPTIONS = TINY_OPTIONS | {"set": [*TINY_OPTIONS["set"], *CHANGES, "style.batch_size=2", "memory.people=2"]}


@pytest.mark.parametrize("_idle_environment", ["embedded"], indirect=True)
def test_the_service_and_the_engine_learn_the_same_weights_from_a_then_b_then_b_again(context):
    learned = None
    for name, people in (("a", range(5)), ("b", range(5)), ("b", range(3, 8))):
        body = iter([zipped(footage(name, people))])
        if learned and name in learned.memories:
            job = update_domain(context, name, UpdateOptions(**OPTIONS), body)
        else:
            job = create_domain(context, NewDomainOptions(name=name, **OPTIONS), body).job
        style = work(context, job, until="style")
        images = read_pack(io.BytesIO(context.store.get(style.artifacts["train"])))
        learned = learn_site(name, images, UPDATE.request_of(style.job).recipe, learned)
        run(style)

        assert load_version(context, go_live(context, job)).to_bytes() == learned.embedder.to_bytes()
