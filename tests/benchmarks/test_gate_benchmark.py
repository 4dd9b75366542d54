from benchmarks import gate
from tests.engine.test_diagnosis import site


def test_it_reports_that_a_ruined_model_is_held(capsys, monkeypatch):
    monkeypatch.setattr(gate, "SIZES", (30,))
    gate.report(*site(), trials=5)
    (ruined,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| Ruined"))
    assert ruined.endswith("| 0% | 0% | 0% |")
