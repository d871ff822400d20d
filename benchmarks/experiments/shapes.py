"""What `Order` and `Concave` add to `Monotone`, and whether knowledge that is reversed is reported."""

import warnings
from typing import Any

from benchmarks import report
from benchmarks.experiments import small_tables
from benchmarks.runner import Runner
from benchmarks.tasks import tables
from tfp_banana.callbacks import MAP
from tfp_banana.estimators import BayesianRegressor
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge import Convex, Knowledge, Monotone, Order

TABLES = ("wages", "houses", "diamonds")


def is_reported(table: tables.Table, piece: Knowledge) -> bool:
    """The test comes before the fit, so that may be of any length."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore")
        warnings.filterwarnings("error", ".*in conflict with the labels", KnowledgeWarning)
        try:
            BayesianRegressor(piece, callbacks=[MAP(steps=10)]).fit(table.x.iloc[table.few], table.y[table.few])
        except KnowledgeWarning:
            return True
    return False


def run(runner: Runner) -> None:
    def alone(case: str, seed: int) -> dict[str, Any]:
        labels, name, kind = case.split(", ")
        table = tables.load(name, seed, runner.validation, int(labels.split()[0]))
        more = (table.orders, table.concave) if kind == "ours" else ({}, [])
        knowledge = tables.knowledge(table.signs, *more)
        return {"loss": small_tables.loss(table, small_tables.ours(table, seed, knowledge))}

    def conflicts(name: str, seed: int) -> dict[str, Any]:
        table = tables.load(name, seed, runner.validation, 1000)
        pieces: dict[str, Knowledge] = {"Monotone": Monotone(decreasing=list(table.signs))}
        pieces |= {f"Order of {column}": Order(column, levels[::-1]) for column, levels in table.orders.items()}
        pieces |= {"Concave": Convex(table.concave)} if table.concave else {}
        return {kind: float(is_reported(table, piece)) for kind, piece in pieces.items()}

    cases = [f"{labels} labels, {name}" for labels in (30, 100) for name in TABLES]
    monotone = runner.table("shapes", [f"{case}, Monotone" for case in cases], alone)
    everything = runner.table("small_tables", [f"{case}, ours" for case in cases], alone)
    reported = runner.table("reversed_shapes", TABLES, conflicts)
    if runner.only:
        return
    ratios = small_tables.mean_losses(everything).ours / small_tables.mean_losses(monotone).Monotone
    for case, ratio in ratios.items():
        report.verdict(f"{', '.join(case)}: the error is lower than with Monotone alone", ratio, ratio < 1)
    for case, share in reported.drop(columns=["warnings", "seconds"]).groupby(level=0).mean().stack().dropna().items():
        report.verdict(f"{', '.join(case)}, reversed: always reported", share, share == 1)
