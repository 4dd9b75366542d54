"""The condense stage."""

from statistics import fmean

from reidloop_engine.memory.condense import Condensed, Condenser
from reidloop_engine.memory.memory import choose_people, merge
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.runtime import Runtime
from reidloop_services.domains.tables import Memory, MemoryItem
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.inputs import domain_id_of, load_memory, open_pack, recipe_of
from reidloop_services.updates.plan import Plan


def run_condense(attempt: Attempt) -> None:
    recipe, plan, domain_id = recipe_of(attempt), Plan.of(attempt.job), domain_id_of(attempt)
    earlier = load_memory(attempt, dict(plan.domains).get(attempt.job.request["domain"]))
    checkpoints = [
        Identifier.from_bytes(attempt.store.get(key))
        for name, key in sorted(attempt.artifacts.items())
        if name.startswith("checkpoint-")
    ]
    batches: list[Condensed] = []
    with open_pack(attempt, attempt.artifacts["train"]) as images:
        people = choose_people(images, recipe.memory.people, earlier, recipe.seed)
        attempt.progress(0)
        for batch in Condenser(images, checkpoints, recipe, Runtime.detect(plan.precision)).run(people):
            batches.append(batch)
            attempt.progress(len(batches) * recipe.memory.people_per_batch / len(people))
    memory = merge([image for batch in batches for image in batch.images], earlier, recipe.memory.people)

    items = [
        MemoryItem(
            person_id=image.person_id,
            key=attempt.store.put_bytes(attempt.key(keys.memory(domain_id), f"{number}.png"), image.png),
        )
        for number, image in enumerate(memory)
    ]
    with attempt.finish() as (session, stage):
        row = Memory(domain_id=domain_id, job_id=attempt.job.id, style_key=attempt.artifacts["style"])
        session.add(row)
        session.flush()
        for item in items:
            item.memory_id = row.id
        session.add_all(items)
        stage.details = {"people": len({image.person_id for image in memory}), "images": len(memory)} | {
            figure: round(fmean(getattr(batch, figure) for batch in batches), 2)
            for figure in ("pixel_change", "distance_before", "distance_after")
        }
