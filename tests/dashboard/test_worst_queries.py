"""What lowered a label-free score."""

from sqlalchemy import select

from reidloop_services.models.scores import evaluate_version
from reidloop_services.sites.tables import StoredDiagnosis
from tests.api.test_links import tracks
from tests.support import commands
from tests.support.deployment import KEY
from tests.support.jobs import work
from tests.support.learning import start
from tests.support.modes import embedded_only
from tests.support.pages import words


@embedded_only
def test_the_strangers_that_lowered_it_are_shown_also_after_an_earlier_release(
    api, context, sign_in, tmp_path
):
    work(context, start(context, "a", tracks(tmp_path / "a", 1, 12), promote=False))
    visitor, address = sign_in(), "/ui/models/1/evaluations/a/worst-queries"
    with context.db.write() as session:
        for stored in session.scalars(select(StoredDiagnosis)):
            stored.worst = [{key: one[key] for key in ("image", "score", "results")} for one in stored.worst]
    assert "Score it again" in words(visitor.get(address))

    work(context, evaluate_version(context, 1))
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    command = ("models", "worst-queries", "a", 1)
    queries = commands.run(*command, "--json", environment=environment)["queries"]
    share, pairs = (
        f"{queries[0]['cause']['strangers_ahead']:.1f}%",
        sum(len(one["cause"]["pairs"]) for one in queries),
    )
    page = words(visitor.get(address))
    assert f"{share} of the pairs of strangers are at least that alike" in page
    assert (page.count("Strangers:"), "Score it again" in page) == (pairs, False)
    assert share in commands.run(*command, "--pictures", tmp_path / "worst", environment=environment)
    assert len([*tmp_path.glob("worst/*/strangers-*.jpg")]) == 2 * pairs > 0
