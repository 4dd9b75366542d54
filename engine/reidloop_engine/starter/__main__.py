"""Make the starter again: `python -m reidloop_engine.starter FILE`. Run it again to resume."""

import time
from pathlib import Path
from statistics import fmean

import typer

from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_engine.starter.training import Plan, StarterTrainer

STEPS_BETWEEN_SAVES = 50


def main(file: Path, steps: int = Plan.steps, seed: int = Plan.seed, pretrained: Path | None = None) -> None:
    """Train the starter on drawn people, and write its difference from DINOv2 to FILE."""
    trainer = StarterTrainer(Plan(seed, steps), Pretrained(pretrained), Runtime.detect("float32"))
    state, partial, losses = file.with_suffix(".state"), file.with_suffix(".part"), []
    if state.exists():
        trainer.restore(state.read_bytes())
    for loss in trainer.run():
        losses.append(loss)
        if trainer.step % STEPS_BETWEEN_SAVES == 0:
            partial.write_bytes(trainer.save())
            partial.replace(state)
            recent = fmean(losses[-STEPS_BETWEEN_SAVES:])
            typer.echo(
                f"Step {trainer.step} of {steps}: loss {recent:.3f}, {time.process_time():.0f} CPU seconds"
            )
    file.write_bytes(trainer.difference())
    state.unlink(missing_ok=True)


if __name__ == "__main__":
    typer.run(main)
