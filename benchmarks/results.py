"""A run of the protocol, and its tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean


@dataclass
class Update:
    site: str
    learned: list[str]  # all sites so far
    promoted: bool
    map: dict[str, float]  # by site, for the version that this update made
    rank1: dict[str, float]
    seconds: float
    stage_seconds: dict[str, float]
    training: dict[str, object]
    peak_gigabytes: float | None
    memory: Mapping[str, object] = field(default_factory=dict)
    estimates: Sequence[float] = ()  # of `seconds`, from the job's `eta_seconds` at each look

    @property
    def outside_training(self) -> str:
        """Its share of the whole time, in which the upload and the waits between stages count too."""
        return f"{1 - self.stage_seconds.get('train', 0) / self.seconds:.0%}"

    @property
    def summary(self) -> str:
        stages = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in self.stage_seconds.items())
        return f"{self.site}: {self.map}\n  {stages}; {self.outside_training} outside training"

    @property
    def estimated(self) -> str:
        """The first estimate, which is made as `reidloop check`'s is, and the range of all."""
        if not self.estimates:
            return ""
        return f"{self.estimates[0]:.0f} ({min(self.estimates):.0f} to {max(self.estimates):.0f})"

    def average(self, sites: Sequence[str]) -> str:
        """mAP / rank-1, or nothing unless all of the sites were scored."""
        if not sites or not set(sites) <= self.map.keys():
            return ""
        return " / ".join(f"{fmean(scores[site] for site in sites):.1f}" for scores in (self.map, self.rank1))


@dataclass
class Run:
    unseen: Sequence[str]
    recipe: dict[str, object] = field(default_factory=dict)
    processor: str | None = None
    bare_step_seconds: float | None = None
    updates: list[Update] = field(default_factory=list)

    @property
    def seen(self) -> list[str]:
        return self.updates[-1].learned

    def forgetting(self) -> dict[str, float]:
        """Each earlier site's best mAP since it was learned, minus its last."""
        *earlier, last = self.updates
        return {
            update.site: max(later.map[update.site] for later in earlier[number:]) - last.map[update.site]
            for number, update in enumerate(earlier)
        }

    def markdown(self) -> str:
        forgetting = ", ".join(f"{site} {loss:.1f}" for site, loss in self.forgetting().items())
        notes = [f"Forgetting in mAP: {forgetting}."] if forgetting else []
        notes.append(f"Recipe {self.recipe['name']}, seed {self.recipe['seed']}.")
        if self.bare_step_seconds:
            steps = sum(update.seconds for update in self.updates) / self.bare_step_seconds
            notes.append(
                f"On {self.processor}, a bare step took {self.bare_step_seconds:.2f} s, "
                f"and all updates the time of {steps:,.0f} bare steps."
            )
        return "\n\n".join([self._accuracy(), self._cost(), " ".join(notes)])

    def _accuracy(self) -> str:
        sites = [*self.seen, *self.unseen]
        rows = (
            [
                update.site if update.promoted else f"{update.site} (held)",
                *(update.average([site]) for site in sites),
                update.average(update.learned),
                update.average(self.unseen),
            ]
            for update in self.updates
        )
        return table(["mAP / rank-1 after", *sites, "Seen-Avg", "Unseen-Avg"], rows)

    def _cost(self) -> str:
        rows = (
            [
                update.site,
                *(f"{seconds:.0f}" for seconds in (*update.stage_seconds.values(), update.seconds)),
                update.outside_training,
                update.estimated,
                f"{update.training['steps']} in {update.training['precision']}",
                f"{update.peak_gigabytes:.1f}" if update.peak_gigabytes else "",
            ]
            for update in self.updates
        )
        stages = self.updates[0].stage_seconds
        columns = ["Seconds for", *stages, "all", "outside training", "estimated", "steps", "peak GB"]
        return table(columns, rows)


def table(columns: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])
