"""The plan of a `fit`, bound to the model and its rows: the pretraining and the further terms, each with its hash."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from tfp_banana.data.tables import Table
from tfp_banana.fitting import identity, legacy
from tfp_banana.fitting.plan import Plan, PriorRequest, TermRequest
from tfp_banana.fitting.state import State
from tfp_banana.inference.density import Term
from tfp_banana.inference.pretraining.search import Pretraining
from tfp_banana.knowledge import catalogue
from tfp_banana.knowledge.binding import Binding
from tfp_banana.network.compiler import Mode


class _Bound(NamedTuple):
    request: TermRequest
    terms: list[Term]
    part: str | None
    legacy: str | None


class Problem:
    """Each of the user's functions on rows is called for one binding, which is both hashed and used.

    Attributes:
        terms: In an order that does not depend on that of the callbacks. Two equal requests both count.
        parts: The hashes of the network and of each request for terms.
        legacy: Those of these requests in a file of version 1 or 2.
        prior_key: That of the pretraining, if any is asked for.
    """

    def __init__(
        self, plan: Plan, state: State, rows_of: Callable[[object], Table], network: str | None, mode: Mode
    ) -> None:
        self._state, self._fingerprint = state, state.fingerprint()
        self._predictor = state.built
        self.prior_key: identity.Key | None = None
        self._phase: Pretraining | None = None
        # The old hashes set the order, and with it that of the strengths in such a file.
        bound = [self._bound(request, rows_of(request.rows)) for request in plan.terms]
        bound.sort(key=lambda own: (own.legacy or "", own.part or ""))
        self.terms, self.legacy = [term for own in bound for term in own.terms], [own.legacy for own in bound]
        self.parts = {"network": network, **_named(bound)}
        for request in plan.priors:
            table, guides = rows_of(request.rows), [own for own in bound if own.request.settings.guides_prior]
            self._bind, part = self._identified(request, table)
            self._arguments = (
                [term for own in guides for term in own.terms],
                state.base,
                request.settings,
                state.seed,
                mode,
            )
            parts = {
                "network": network,
                "PretrainPrior": part,
                **identity.of_likelihoods(state.built),
                **_named(guides),
            }
            old = functools.partial(legacy.of_pretraining, request, table, [own.legacy for own in guides])
            self.prior_key = identity.Key(parts, old)

    def is_current(self) -> bool:
        """Whether the model is still the one that this was bound to, as it may not be after a backup is restored."""
        return self._predictor is self._state.predictor and self._fingerprint == self._state.fingerprint()

    def pretraining(self) -> Pretraining | None:
        """The phase, or None if none is asked for or the prior in force was learned from this very request."""
        if self.prior_key is None or not self.prior_key.differences(self._state.prior._record.learned_from):
            return None
        if self._phase is None:
            self._phase = Pretraining(self._bind(), *self._arguments)
            self._fingerprint = self._state.fingerprint()  # It may have fixed a target map.
        return self._phase

    def release(self) -> None:
        """Lets go of the pretraining, whose optimiser's state is several times the size of the prior."""
        self._phase, self._bind = None, list

    def _identified(
        self, request: PriorRequest | TermRequest, table: Table
    ) -> tuple[Callable[[], list[Binding]], str | None]:
        bind = functools.cache(lambda: request.settings.bind(request.pieces, self._predictor, table, self._state.seed))
        return bind, identity.of_knowledge([request.settings.describe(), table.identity], request.pieces, bind)

    def _bound(self, request: TermRequest, table: Table) -> _Bound:
        state, (bind, part) = self._state, self._identified(request, table)
        # A term that holds a user's function is never kept: that function may change while an equal one is asked for.
        kept = {} if any(map(catalogue.has_code, request.pieces)) else state.compiled.terms
        if (place := (part, self._fingerprint)) not in kept:
            kept[place] = request.settings.terms(bind(), self._predictor, state.base, table, state.seed)
        return _Bound(request, kept[place], part, legacy.of_term(request, table))


def _named(bound: list[_Bound]) -> identity.Parts:
    parts: identity.Parts = {}
    for own in bound:
        name = own.request.settings.name + (
            f"({', '.join(map(str, own.request.pieces))})" if own.request.pieces else ""
        )
        parts[f"{name} #{len(parts) + 1}" if name in parts else name] = own.part
    return parts
