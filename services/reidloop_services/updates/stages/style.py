"""The style stage, which trains a site's style model if the recipe restyles."""

from reidloop_services.core.storage import keys
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.updates.stages.inputs import domain_id_of, open_update


def run_style(attempt: Attempt) -> None:
    with open_update(attempt) as update:
        model = update.learn_style(attempt.progress)
    if model is None:
        with attempt.finish("skipped"):
            return
    key = attempt.key(keys.memory(domain_id_of(attempt)), "style.safetensors")
    attempt.store.put_bytes(key, model.to_bytes())
    with attempt.finish() as (session, stage):
        attempt.keep(session, "style", key)
        stage.details = {"steps": update.style_steps}
