"""The runner, the tasks, and the pages of results."""

import dataclasses
import importlib
import pkgutil

import pytest

from benchmarks import canaries, experiments, pages, report, runner
from benchmarks.__main__ import main
from benchmarks.experiments import evidence
from benchmarks.experiments.evidence import cases, methods, page, setups
from benchmarks.experiments.evidence.tuning import Case, Study
from benchmarks.runner import Ledger
from benchmarks.tasks import problems
from tests.helpers import DATA, real_data

LINEAR = Case("pendulum", "linear model")


def test_the_pages_hold_what_the_result_files_say():
    text, study = (evidence.FOLDER / evidence.PAGE).read_text("utf-8"), Study(Ledger(runner.RESULTS, False), None, 5)
    assert report.filled(text, lambda name: page.table(study, name)) == text
    assert all(f"<!-- table {name} -->" in text for name in cases.TABLES)
    for text in (path.read_text("utf-8") for path in pages.PAGES):
        assert "<!-- table " in text and report.filled(text, pages.table) == text, "run: python -m benchmarks.pages"


def test_a_result_is_stale_only_when_its_canary_or_its_data_has_changed(tmp_path, monkeypatch):
    def values(ledger, measured):
        def measure():
            return {"value": measured, "rows": len((tmp_path / "data" / "set" / "rows.csv").read_text())}

        return [ledger.entry("task", method, {}, 0, measure)["value"] for method in ("ours", "credit, boosting")]

    def sing(pitch):
        monkeypatch.setitem(canaries.CANARIES, "counts", (lambda seed: pitch, 0.1))
        canaries.value.cache_clear()

    (tmp_path / "data" / "set").mkdir(parents=True)
    (tmp_path / "data" / "set" / "rows.csv").write_text("1")
    writer, reader = (Ledger(tmp_path, measuring, ["counts"], tmp_path / "data") for measuring in (True, False))
    sing(1.0)
    assert values(writer, 1) == [1, 1] and {"commit", "versions"} < set(writer.entries("task")[0])
    sing(1.05)
    assert values(writer, 2) == values(reader, 2) == [1, 1] and not reader.stale
    sing(1.2)
    assert values(reader, 3) == [1, 1] and len(reader.stale) == 1 and values(writer, 3) == [3, 1]
    (tmp_path / "data" / "set" / "rows.csv").write_text("2")
    runner.folder_hash.cache_clear()
    assert values(writer, 4) == [4, 4] and len(writer.entries("task")) == 2
    canaries.value.cache_clear()


@pytest.mark.extra
def test_no_stored_result_is_stale():
    ledger = Ledger(runner.RESULTS, False, list(canaries.CANARIES), DATA)
    files = (path.stem for path in runner.RESULTS.glob("*.jsonl"))
    assert not {(file, line["method"]) for file in files for line in ledger.entries(file) if ledger.is_stale(line)}


@pytest.mark.slow
@pytest.mark.parametrize("name", canaries.CANARIES)
def test_a_canary_is_seeded_and_its_tolerance_covers_another_seed(name):
    (measure, tolerance), first = canaries.CANARIES[name], canaries.value(name)
    assert measure(0) == pytest.approx(first, abs=1e-5) and 0 < abs(canaries.value(name, 1) - first) < tolerance


@pytest.mark.every_case
def test_a_run_resumes_and_tunes_on_validation_rows(tmp_path, monkeypatch):
    calls, method = [], methods.ALL["linear model"]

    def counting(run, **settings):
        calls.append((run.seed, settings))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return method.fit(run, **settings)

    monkeypatch.setitem(methods.ALL, "linear model", dataclasses.replace(method, fit=counting))
    ledger = Ledger(tmp_path, True)
    with pytest.raises(KeyboardInterrupt):
        Study(ledger, None, 2).results(LINEAR)
    assert Study(Ledger(tmp_path, False), None, 2).results(LINEAR).empty
    found = Study(ledger, None, 2).results(LINEAR)
    assert len(calls) == methods.BUDGET + 2 and list(found.seed) == [0, 1]
    assert found.validation[0] == max(own["validation"] for own in ledger.entries(LINEAR.file) if own["seed"] == 0)


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(experiments.__path__)])
def test_each_experiment_has_a_canary_and_can_be_chosen(name, capsys):
    assert canaries.of(name)
    try:
        module = importlib.import_module(f"benchmarks.experiments.{name}")
    except ModuleNotFoundError as error:
        peers = ("jax", "torch", "blackjax", "numpyro", "statsmodels", "lifelines", "fairlearn")
        assert error.name in (*peers, "huggingface_hub", "safetensors", "gpboost")
        pytest.skip(f"needs {error.name}")
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert callable(module.run) and module.__doc__.split()[0] in capsys.readouterr().out


@pytest.mark.extra
@pytest.mark.parametrize("part", ["pendulum", "corners"])
def test_quick_mode_runs_every_method_and_writes_the_page(part, tmp_path):
    main(["evidence", "--quick", "--folder", str(tmp_path), part])
    study = Study(Ledger(tmp_path, False), None, 1, quick=True)
    assert all(study.results(case).metric.notna().all() for case in cases.TABLES[part].values())
    assert page.table(study, part) in (tmp_path / evidence.PAGE).read_text("utf-8")
    assert (tmp_path / evidence.FIGURE).stat().st_size > 5000


@pytest.mark.slow
def test_the_rule_gives_boosting_its_directions():
    real_data("mimic_iv_demo")
    setup = setups.table("hypotension", DATA, 0)
    assert len(setup.signs) == setup.sizes[0] and sorted(filter(None, setup.signs)) == [-1, -1, 1, 1, 1]


@pytest.mark.slow
def test_every_experiment_has_the_same_labels_for_a_task_and_tunes_on_others():
    real_data("acs_pums")
    problem = setups.table("employment", DATA, 1).problem
    assert problem.few[0].equals(problems.load("employment", DATA, False, 1).few[0])
    assert len(problem.few[1]) + len(problem.spare[1]) == len(problem.unlabeled)
