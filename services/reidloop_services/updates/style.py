"""The style stage."""

from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_engine.style.training import train_style
from reidloop_engine.training.schedule import style_steps
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.inputs import domain_id_of, open_pack, recipe_of


def run_style(attempt: Attempt) -> None:
    recipe, runtime = recipe_of(attempt), Runtime.detect("float32")
    pretrained = Pretrained(attempt.settings.pretrained_dir)
    for name in recipe.pretrained_names:  # find a missing backbone now, and not after this stage's work
        pretrained.find(name)
    steps = style_steps(recipe.style, runtime.device.type)
    with open_pack(attempt, attempt.artifacts["train"]) as images:
        model = train_style(images, recipe, steps, pretrained, runtime, attempt.progress)
    key = attempt.key(keys.memory(domain_id_of(attempt)), "style.safetensors")
    attempt.store.put_bytes(key, model.to_bytes())
    with attempt.finish() as (session, stage):
        attempt.keep(session, "style", key)
        stage.details = {"steps": steps}
