"""A run's scores, update by update."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Run


def plot(run: Run, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for site in [*run.seen, *run.unseen]:
        scored = {number: update.map[site] for number, update in enumerate(run.updates) if site in update.map}
        label, style = (f"{site} (unseen)", "o--") if site in run.unseen else (site, "o-")
        axes.plot(list(scored), list(scored.values()), style, label=label)
    axes.set_xticks(range(len(run.updates)), [f"after {update.site}" for update in run.updates])
    axes.set(ylabel="mAP", title=f"{run.recipe['name']}, seed {run.recipe['seed']}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=120)
