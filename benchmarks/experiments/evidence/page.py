"""Tables, figures and verdicts, from the result files alone."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.experiments.evidence import cases
from benchmarks.experiments.evidence.tuning import Case, Study
from tfp_banana.support import files

_METRICS = {"hypotension": "AUROC", "pendulum": "L1"}
_COMPARED = {
    "blank": ("The paper's mask", "accuracy, in points"),
    "corners": ("The corners", "accuracy, in points"),
    "employment": ("Employment", "accuracy less gap, in points"),
    "hypotension": ("Hypotension", "AUROC"),
    "pendulum": ("Pendulum", "L1"),
}


def _column(study: Study, name: str, method: str, key: str = "metric") -> pd.Series:
    """By seed, or NaN unless it has them all."""
    values = study.results(cases.TABLES[name][method]).get(key, pd.Series())
    return values if len(values) == study.seeds else pd.Series([np.nan])


def _lead(study: Study, name: str, key: str) -> pd.Series:
    """That of the default fit over the Lagrangian ensemble, seed by seed."""
    ours, theirs = (_column(study, name, method, key) for method in ("default fit", "Lagrangian ensemble"))
    return theirs - ours if key == "NLL" else ours - theirs


def _leads(study: Study) -> str:
    rows = [
        [*titles, *(report.cell(_lead(study, name, key), 2) for key in ("goal", "NLL"))]
        for name, titles in _COMPARED.items()
    ]
    return report.grid(["task", "metric", "lead in the metric", "lead in NLL"], rows)


def table(study: Study, name: str) -> str:
    """In Markdown. A row with seeds that are missing or diverged says how many it has."""
    if name == "leads":
        return _leads(study)
    paper, differs = cases.PAPER.get(name, {}), cases.DIFFERS.get(name)
    phi = f"φ {name.partition('-')[0]}" if name.startswith(("corners", "blank")) else "φ"
    columns = {_METRICS.get(name, "accuracy, %"): "metric", "score gap": "gap", "φ": phi, "NLL": "NLL", "ECE": "ECE"}
    rows = {}
    for method, case in cases.TABLES[name].items():
        found = study.results(case)
        count = found["metric"].count() if "metric" in found else 0
        label = method if count == study.seeds else f"{method} ({count} of {study.seeds} seeds)"
        label = label if len(found) else f"{method} (not run)"
        rows[label] = {
            title: report.cell(found.get(column), 2 if title == "φ" else 3) for title, column in columns.items()
        }
        rows[label]["seconds"] = f"{found.seconds.mean():.0f}" if count else ""
        rows[label]["paper" + (f" ({differs})" if differs else "")] = paper.get(method, "").strip("-")
    frame = pd.DataFrame.from_dict(rows, orient="index")
    frame = frame.loc[:, (frame != "").any()].reset_index(names="")
    return report.grid(list(frame.columns), frame.to_numpy().tolist())


def write_figure(study: Study, path: Path) -> None:
    """One panel for each ablation that has all its runs."""
    curves = {
        title: {
            name: {x: study.results(case).get("metric") for x, case in line.items()} for name, line in lines.items()
        }
        for title, lines in cases.ABLATIONS.items()
    }
    usual = {name: study.results(Case(cases.DECOY, name)) for name in ("plain prior", "learned prior")}
    for title, prefix in (("draws", "with "), ("averaging", "by ")):
        curves[title] = {
            name: {column.removeprefix(prefix): found[column] for column in found if column.startswith(prefix)}
            for name, found in usual.items()
        }
    curves = {
        title: lines
        for title, lines in curves.items()
        if all(values is not None and len(values) == study.seeds for line in lines.values() for values in line.values())
    }
    rows = -(-len(curves) // 3)
    figure = Figure(figsize=(11, 3 * rows), layout="constrained")
    for place, (title, lines) in enumerate(curves.items(), 1):
        panel = figure.add_subplot(rows, 3, place)
        for name, line in lines.items():
            line = {str(x): values for x, values in line.items()}
            means, errors = ([getattr(v, what)() for v in line.values()] for what in ("mean", "sem"))
            style = "o" if title in ("knowledge", "averaging") else "o-"
            panel.errorbar(
                list(line), means, errors, fmt=style, capsize=3, label=name, color=f"C{int('plain' not in name)}"
            )
        panel.set(xlabel=title, ylabel="test accuracy, %")
        panel.margins(0.15)
        if any(lines):
            panel.legend()
    with files.replacing(path) as scratch:
        figure.savefig(scratch, dpi=90)


def verdicts(study: Study) -> None:
    """The claims whose cases have all their seeds."""
    column = functools.partial(_column, study)

    def say(claim: str, value: float, holds: bool) -> None:
        if not np.isnan(value):
            report.verdict(claim, value, holds)

    for name, paper in (("blank", 73.6), ("blank-30000", 78.2)):
        learned = column(name, "learned prior")
        gain = learned - column(name, "plain prior")
        say(f"{name}: above the paper's {paper}%", learned.mean(), learned.mean() > paper)
        say(
            f"{name}: paired standard errors above the plain prior",
            gain.mean() / gain.sem(),
            gain.mean() > 2 * gain.sem(),
        )
    learned, clean = (column("corners-30000", method).mean() for method in ("learned prior", "plain prior, no decoy"))
    say("corners-30000: above 96%", learned, learned > 96)
    say("corners-30000: within one point of no decoy", clean - learned, clean - learned <= 1)
    for name in _COMPARED:
        for key in ("goal", "NLL"):
            lead = _lead(study, name, key)
            claim = f"{name}: the lead over the Lagrangian ensemble in {key}, with a paired error of {lead.sem():.2g}"
            say(claim, lead.mean(), lead.mean() >= -2 * lead.sem())
