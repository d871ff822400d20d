"""The callback that keeps knowledge in the posterior."""

from typing import Any

from tfp_banana.callbacks.base import FitCallback
from tfp_banana.fitting.plan import Plan, TermRequest
from tfp_banana.inference.terms import enforcement
from tfp_banana.knowledge.base import KnowledgeLike, as_list
from tfp_banana.support import checks


class Enforce(FitCallback):
    """Adds weight × penalty to the posterior's energy, for each piece of knowledge.

    Many labels outweigh a prior, so use this for knowledge that must still hold then. Each weight rises during the
    warm-up until the draws meet the tolerance on average, or up to a limit. It is then held, so that all draws come
    from one density. The penalty is always taken on the same rows. A `KnowledgeWarning` says if a tolerance was missed.

    Args:
        knowledge: A `Knowledge`, a function `phi(f, x)`, or a list of them.
        x_unlabeled: The rows on which the knowledge holds. By default the `x` of `fit`.
        rows: The most rows to use; each step's cost grows with it. By default 4,096 for `Parity`, and
            otherwise 1,024, or down to 256 for wide rows.
        weight: A fixed weight for every piece, in place of the search. Tolerances then play no part.

    Examples:
        >>> model.fit(x, y, callbacks=[Enforce(Parity("race"), x_unlabeled)])
    """

    def __init__(
        self, knowledge: KnowledgeLike, x_unlabeled: Any = None, *, rows: int | None = None, weight: float | None = None
    ) -> None:
        super().__init__()
        as_list(knowledge)  # Refuses anything else now. Each `fit` reads the pieces as they then are.
        self._knowledge, self._unlabeled = knowledge, x_unlabeled
        self._settings = enforcement.Settings(
            checks.optional(checks.count, "rows", rows), checks.optional(checks.positive, "weight", weight)
        )

    def _request(self, plan: Plan) -> None:
        plan.terms.append(TermRequest(as_list(self._knowledge), self._unlabeled, self._settings))
