"""The client's methods for scoring, comparing and diagnosing versions."""

from collections.abc import Sequence
from typing import cast

from reidloop.connection import Connection, route
from reidloop.types import Comparison, Diagnosis, Job, Losses, WorstQueries


class ScoringMethods:
    _api: Connection

    def evaluate(self, version: int, domains: str | Sequence[str] | None = None) -> Job:
        """Score the version on these sites' kept evaluation sets, or on all."""
        body = {} if domains is None else {"domains": [domains] if isinstance(domains, str) else [*domains]}
        return self._api.start("POST", route("models", version, "evaluations"), json=body)

    def compare(self, first: int, second: int) -> Comparison:
        """Each `change` is the second's score less the first's."""
        return cast(Comparison, self._api.call("GET", route("models", first, "comparisons", second)))

    def diagnosis(self, version: int, domain: str) -> Diagnosis:
        """The version's scores on the site, for each pair of cameras."""
        return cast(Diagnosis, self._api.call("GET", _on_site(version, domain)))

    def worst_queries(self, version: int, domain: str, *, pictures: bool = False) -> WorstQueries:
        """With `pictures`, each image comes as a `data:` URL."""
        path = f"{_on_site(version, domain)}/worst-queries"
        return cast(WorstQueries, self._api.call("GET", path, params={"pictures": pictures}))

    def model_losses(self, version: int) -> Losses:
        return cast(Losses, self._api.call("GET", route("models", version, "losses")))

    def job_losses(self, job_id: str) -> Losses:
        """So far, while the job trains."""
        return cast(Losses, self._api.call("GET", route("jobs", job_id, "losses")))


def _on_site(version: int, domain: str) -> str:
    route("domains", domain)  # so that a refusal names the site
    return route("models", version, "evaluations", domain)
