"""The harness behind docs/evidence.md."""

import dataclasses

import pytest

from benchmarks.evidence import __main__ as command
from benchmarks.evidence import cases, methods, report, running
from tests.helpers import DATA, real_data

LINEAR = running.Case("pendulum", "linear model")


def test_the_page_holds_what_the_result_files_say(tmp_path):
    page, text = tmp_path / "page.md", (command.DOCS / command.PAGE).read_text("utf-8")
    page.write_text(text, "utf-8")
    report.write_tables(running.Ledger(command.RESULTS, None, 5), page)
    assert page.read_text("utf-8") == text and all(f"<!-- table {name} -->" in text for name in cases.TABLES)


def test_a_run_resumes_and_tunes_on_validation_rows(tmp_path, monkeypatch):
    calls, method = [], methods.ALL["linear model"]

    def counting(run, **settings):
        calls.append((run.seed, settings))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return method.fit(run, **settings)

    monkeypatch.setitem(methods.ALL, "linear model", dataclasses.replace(method, fit=counting))
    with pytest.raises(KeyboardInterrupt):
        running.Ledger(tmp_path, None, 2).results(LINEAR, run=True)
    ledger = running.Ledger(tmp_path, None, 2)
    assert ledger.results(LINEAR).empty
    found = ledger.results(LINEAR, run=True)
    assert len(calls) == methods.BUDGET + 2 and list(found.seed) == [0, 1]
    assert found.validation[0] == max(entry["validation"] for entry in ledger._entries(LINEAR) if entry["seed"] == 0)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["corners", "pendulum"])
def test_quick_mode_runs_every_method_and_writes_the_page(part, tmp_path):
    command.main(["--quick", "--folder", str(tmp_path), part])
    ledger = running.Ledger(tmp_path, None, 1, quick=True)
    assert all(ledger.results(case).metric.notna().all() for case in cases.TABLES[part].values())
    assert report.table(ledger, part) in (tmp_path / command.PAGE).read_text("utf-8")
    assert (tmp_path / command.FIGURE).stat().st_size > 5000


@pytest.mark.slow
def test_the_rule_gives_boosting_its_directions():
    real_data("mimic_iv_demo")
    setup = running.setups.table("hypotension", DATA, 0)
    assert len(setup.signs) == setup.sizes[0] and sorted(filter(None, setup.signs)) == [-1, -1, 1, 1, 1]
