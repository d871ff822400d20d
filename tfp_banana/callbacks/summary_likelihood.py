"""The callback that adds a summary of the scores to the evidence."""

import dataclasses
from typing import Any

from tfp_banana.callbacks.base import FitCallback
from tfp_banana.fitting.plan import Plan, TermRequest
from tfp_banana.inference.terms import summary_term
from tfp_banana.knowledge.rows import ByRow
from tfp_banana.summary.forms import Fractions, Summary
from tfp_banana.support import checks


class SummaryLikelihood(FitCallback):
    """Treats a summary s₀ as one more observation: log Dirichlet(s₀; α·s_θ), where s_θ is the model's own.

    From "Incorporating functional summary information in Bayesian neural networks using a Dirichlet process
    likelihood approach". It works with every inference method. In a `fit` without labels it guides `PretrainPrior`.

    Args:
        summary: From `tfp_banana.summary`.
        x_unlabeled: Rows of the population that the summary describes. By default the `x` of `fit`.
        alpha: How much the summary weighs: about as much as a survey of that many rows.
        softness: The width of a bin's edge, in log-odds. Sharper edges leave less gradient.
        rows: The most rows on which s_θ is taken. They are the same at every step.
        output: The name or number of the output, if the network has several.
        when: The subgroup that the summary describes: a condition such as "age > 65", or any other form that `Rule`
            takes. Give each group a callback of its own.
        representative: Whether the labelled rows were chosen without regard to their class. If not, a prevalence or
            class fractions set the share of each class alone, and the labels only say how rows differ. True lets both
            have a say, as in the paper. They always do under other summaries.

    Examples:
        >>> model.fit(x, y, callbacks=[SummaryLikelihood(summary.from_prevalence(0.18), x_population)])
    """

    def __init__(
        self,
        summary: Summary,
        x_unlabeled: Any = None,
        alpha: float = 1000.0,
        *,
        softness: float = 0.1,
        rows: int = 1024,
        output: int | str | None = None,
        when: ByRow | None = None,
        representative: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(summary, Summary):
            raise TypeError(f"`summary` must come from a banana.summary.from_* function. Received: {summary!r:.60}")
        sizes = checks.positive("alpha", alpha), checks.positive("softness", softness), checks.count("rows", rows)
        balances = isinstance(summary, Fractions) and not representative
        self._settings = summary_term.Settings(summary, *sizes, output, balances, None)
        self._rows, self._when = x_unlabeled, when

    def _request(self, plan: Plan) -> None:
        condition = self._when if isinstance(self._when, str | None) else f"#{len(plan.terms)}"
        settings = dataclasses.replace(self._settings, condition=condition)
        plan.terms.append(TermRequest([], self._rows, settings, self._when))
