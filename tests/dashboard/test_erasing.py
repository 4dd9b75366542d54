"""What the pages say before an erasure, and of what is held."""

import html
import re

from reidloop_engine.data.generated import GeneratedSite
from tests.support.files import read_folder
from tests.support.jobs import accept, work
from tests.support.learning import add_version
from tests.support.lineage import add_items, add_learned_version
from tests.support.modes import embedded_only
from tests.support.pages import table_rows, words


@embedded_only
def test_a_mistyped_id_reads_differently_from_a_real_one(context, sign_in):
    add_learned_version(context, "a")
    add_items(context, "g", "ann", "ann", "bea")
    visitor = sign_in()

    def ask(**wanted):
        return words(visitor.post("/ui/erasures/ask", data=wanted).raise_for_status())

    for place, real, goes in (
        ({"domain": "a"}, "a-ann", "1 memory image"),
        ({"gallery": "g"}, "ann", "2 items"),
    ):
        asked = ask(**place, person_id=real)
        assert (goes in asked, "Erase for good" in asked, "spelling" in asked) == (True, True, False)
        asked = ask(**place, person_id="anne")
        assert ("Nothing is stored under anne" in asked, "Erase for good" in asked) == (True, False)
    assert "Nothing is known to be stored under anne" in ask(gallery="g", person_ids=["ann", "anne"])
    [row] = [
        row
        for row in table_rows(visitor.get("/ui/inventory"), "Personal data")
        if row.startswith("Gallery person")
    ]
    assert "Gallery g : 2" in row


@embedded_only
def test_a_sites_tracks_are_candidates_with_a_picture_and_can_be_chosen(context, sign_in, tmp_path):
    add_version(context)
    site = GeneratedSite(1, people=6, shots=2)
    work(context, accept(context, "a", read_folder(site.write_tracks(tmp_path / "a"))), until="style")
    visitor, form = sign_in(), {"domain": "a", "pictures": "true"}
    page = visitor.post("/ui/erasures/candidates", data=form, files={"image": site.photo(0)}).text
    tracks = [*map(html.unescape, re.findall(r'name="tracks" value="(.*?)"', page))]
    assert len(tracks) == page.count('<img src="data:image/') == 10
    assert "There are more" in page
    asked = words(visitor.post("/ui/erasures/ask", data={"domain": "a", "tracks": tracks[:2]}))
    assert ("Erase 2 tracks from a?" in asked, "Nothing is" in asked) == (True, False)
