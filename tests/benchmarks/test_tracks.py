import re
import shutil

from benchmarks.tracks import gate, learning, scale
from reidloop.sites import as_assignments
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import ImageSet, Label, Track
from reidloop_engine.data.ingest import ingest
from reidloop_engine.linking.site import Links
from tests.support.deployment import TINY


def test_links_are_measured_over_pairs_of_tracks():
    paths, tracks = list("abcd"), [Track("gate", name) for name in "abcd"]
    images = ImageSet([Label("", "gate")] * 4, bytes, paths, tracks)
    links = Links({"gate/a": "x", "gate/b": "x", "gate/c": "x"})
    assert learning.link_quality(images, links, dict(zip(paths, "1122", strict=True))) == (1 / 3, 1 / 2)


def test_the_commands_report_on_a_generated_site(tmp_path, capsys, monkeypatch):
    site, truth = GeneratedSite(1, people=4, shots=2), tmp_path / "truth.csv"
    shutil.make_archive(tmp_path / "tracks", "zip", site.write_tracks(tmp_path / "site", tested=3))
    with ingest(tmp_path / "tracks.zip") as read:
        rows = zip(read.train.paths, map(site.person_of, read.train.tracks), strict=True)
        truth.write_text("path,person_id\n" + "".join(f"{path},{person}\n" for path, person in rows))
    settings = as_assignments(TINY | {"network.transformer_blocks": 1})
    monkeypatch.setattr(gate, "BAD_STEPS", 1)

    for command in (learning.learn, gate.gate):
        command(tmp_path / "tracks.zip", truth, tmp_path / "cache", None, "quick", settings)
    scale.scale(tracks=400, cameras=4)

    printed = capsys.readouterr().out
    assert re.search(r"[\d.]+ mAP from tracks, and [\d.]+ with true ids", printed)
    assert "of 21 pairs in the same order" in printed
    assert "400 tracks of 100 people became 1" in printed
