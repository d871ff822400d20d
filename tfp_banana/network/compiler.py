"""Runs a function of one draw over many, on the fastest path that is right for its operations."""

import concurrent.futures
import contextlib
import dataclasses
import operator
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfp_banana.network import convolutions, tracing
from tfp_banana.network.devices import Replicas
from tfp_banana.network.executable import Executable
from tfp_banana.support import randomness, slots, trees

_LOOPS = {"While", "StatelessWhile", "If", "StatelessIf"}
_ONE_AT_A_TIME = re.compile("Conv|StatelessRandom")  # Operations that cannot be vectorised over draws.
XLA_ERRORS = (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError)
_HOST_ONLY = ("PyFunc", "EagerPyFunc", "Lookup", "String", "AsString")

_WORKER = concurrent.futures.ThreadPoolExecutor(1)
_KEPT = 16  # Each holds about 50 MB and 500 memory maps.
SHARED: dict[Hashable, Callable[..., Any]] = {}
"""The functions that were compiled last, for any model."""


@dataclasses.dataclass(frozen=True)
class Mode:
    """The user's `compile(run_eagerly=, jit_compile=)` and strategy; `jit=None` leaves the choice open."""

    eager: bool = False
    jit: bool | None = None
    replicas: Replicas | None = None

    @classmethod
    def of(cls, run_eagerly: bool, jit_compile: bool | str, replicas: Replicas | None) -> "Mode":
        return cls(bool(run_eagerly), None if jit_compile == "auto" else bool(jit_compile), replicas)

    def with_noise(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, in which `randomness.normal` obeys `jit_compile=False`."""

        def call(*arguments: Any) -> Any:
            with randomness.allowing_xla(self.jit is not False):
                return function(*arguments)

        return call


def _operations(function: Any) -> set[str]:
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return {node.op for node in nodes}


def _is_on_cpu() -> bool:
    return not tf.config.list_logical_devices("GPU")


def _interruptibly(compiled: Callable[..., Any], *tensors: tf.Tensor | np.ndarray) -> Any:
    """Python hears of Ctrl-C only between calls, and on a CPU one step or compilation may take many seconds.

    So the main thread only waits. The call is pure, and so nothing is harmed if it is left to finish alone.
    """
    if tf.executing_eagerly() and _is_on_cpu() and threading.current_thread() is threading.main_thread():
        return _WORKER.submit(compiled, *tensors).result()
    return compiled(*tensors)


def _count(draws: Any) -> int:
    return tf.nest.flatten(draws)[0].shape[0]


class OverDraws(trees.Tree):
    """Maps `function(draw, *shared)` over the first axis of `draws`, which may be a nest, inside a compiled function.

    The function is traced once, on the examples given, so its mistakes surface here. Under a strategy each replica
    takes some of the draws, and XLA compiles that share alone, since it cannot reach across devices.
    As a `Tree` it is the hash of that graph, and the values of the slots that the function `reads`.
    """

    def __init__(
        self, function: Callable[..., Any], draw: Any, *shared: Any, mode: Mode, reads: Sequence[slots.Slot] = ()
    ) -> None:
        self._mode, self._shares = mode, not mode.eager and mode.replicas is None
        reads = reads if self._shares else []
        self._function = self._given = slots.lifted(function, reads)
        self._values, self._mapped = slots.read(reads), dict[int, Callable[..., Any]]()
        self._examples, self._compiled = (self._values, draw, *shared), dict[Hashable, Callable[..., Any]]()
        self._hash: str | None = None  # Unless its graph can serve another model.
        self._vectorize = self._needs_xla = self.jit = False
        if mode.eager:
            return
        on_cpu = _is_on_cpu()
        operations = self._trace_one(rewrite=on_cpu and mode.jit is not False)
        # On a CPU, convolutions inside an XLA loop are several times slower than outside.
        slower = on_cpu and any("Conv" in name for name in operations)
        possible = not any(name.startswith(_HOST_ONLY) for name in operations)
        self.jit = (possible and not slower) if mode.jit is None else mode.jit
        if self.jit and operations & _LOOPS:
            # The gradient of a loop over its inputs compiles only if it was built knowing that XLA would run it.
            with contextlib.suppress(ValueError, TypeError, NotImplementedError):
                self._trace_one(rewrite=on_cpu, for_xla=True)
        if not self.jit or (mode.replicas is not None and not self._replicas_take_xla(mode.replicas)):
            self._leave_xla()

    def children(self) -> dict[str, Any]:
        return {"graph": self._hash or self._given, "jit": self._mode.jit, "values": self._values}

    def with_children(self, children: dict[str, Any]) -> Self:
        return super().with_children({**vars(self), "_values": children["values"]})

    def _trace_one(self, rewrite: bool, for_xla: bool = False) -> set[str]:
        with convolutions.allowing_products(rewrite) as rewritten:
            traced = tf.function(self._given, jit_compile=for_xla or None, autograph=False).get_concrete_function(
                *self._examples
            )
        operations = _operations(traced)
        self._function, self._needs_xla = traced, for_xla or bool(rewritten)
        self._types = tf.nest.map_structure(lambda output: output.dtype, traced.structured_outputs)
        self._reads_variables = any(part.dtype == tf.resource for part in traced.captured_inputs)
        self._hash = tracing.of_graph(traced.graph) if self._shares and not self._reads_variables else None
        self._vectorize = not (rewritten or operations & _LOOPS or any(map(_ONE_AT_A_TIME.search, operations)))
        return operations

    def _leave_xla(self) -> None:
        self.jit = False
        if self._needs_xla:
            self._trace_one(rewrite=False)

    def _replicas_take_xla(self, replicas: Replicas) -> bool:
        """A failure inside a collective cannot be recovered from, so XLA gets its chance beforehand."""
        if replicas.local_count > 1 and self._reads_variables:
            return False  # XLA cannot read a variable on another device.
        try:
            tf.function(self._function, jit_compile=True, autograph=False)(*self._examples)
        except XLA_ERRORS:
            if self._mode.jit:
                raise
            return False
        return True

    @property
    def jit_whole(self) -> bool:
        """Whether XLA compiles the callers too."""
        return self.jit and self._mode.replicas is None

    def _here(self, draws: tf.Tensor, *shared: Any) -> Any:
        values = self._values

        def one(draw: tf.Tensor) -> Any:
            return self._function(values, draw, *shared)

        def vectorized(values: Any, draws: tf.Tensor, *shared: Any) -> Any:
            return tf.vectorized_map(lambda w: self._function(values, w, *shared), draws, fallback_to_while_loop=False)

        if (count := _count(draws)) == 1 or self._mode.eager:
            each = (tf.nest.map_structure(operator.itemgetter(i), draws) for i in range(count))
            return tf.nest.map_structure(lambda *parts: tf.stack(parts), *map(one, each))
        if not self._vectorize:
            return tf.map_fn(one, draws, fn_output_signature=self._types)
        if not self._shares:
            return vectorized(values, draws, *shared)
        if count not in self._mapped:  # Vectorising is slow, so all callers share the result.
            with tf.init_scope():  # Under XLA it would wrap a function of its own, and warn of retracing that.
                mapped = tf.function(vectorized, autograph=False).get_concrete_function(values, draws, *shared)
            self._mapped[count] = mapped
        return self._mapped[count](values, draws, *shared)

    def __call__(self, draws: tf.Tensor, *shared: Any) -> Any:
        if (replicas := self._mode.replicas) is None:
            return self._here(draws, *shared)
        padded = replicas.padded(draws)
        function = self._graph(self._here, self.jit, replicas.share(padded), *shared)
        stacked = replicas.stack(lambda share: function(share, *shared), padded)
        return tf.nest.map_structure(lambda part: part[: _count(draws)], stacked)

    def over_rows(self, draws: tf.Tensor, rows: Any, *shared: Any) -> Any:
        """The sum over the replicas, of which each takes all the draws and its share of the padded `rows`."""
        replicas = self._mode.replicas
        assert replicas is not None
        function = self._graph(self._here, self.jit, draws, replicas.share(rows), *shared)
        return replicas.total(lambda share: function(draws, share, *shared), rows)

    def trace(self, caller: Callable[..., Any], *args: Any) -> Callable[..., Any]:
        """The graph of a function that calls this one, over all draws at once if that can be built."""
        return self._graph(caller, self.jit_whole, *args)

    def _graph(self, caller: Callable[..., Any], jit: bool, *args: Any) -> Callable[..., Any]:
        if self._mode.eager:
            return caller
        try:
            return tf.function(caller, jit_compile=jit, autograph=False).get_concrete_function(*args)
        except (ValueError, TypeError, NotImplementedError, AssertionError):
            if not self._vectorize:
                raise
            self._vectorize = False
            return self._graph(caller, jit, *args)

    def give_up_xla(self) -> bool:
        """After one of `XLA_ERRORS`: whether a plain graph is left to try."""
        if not self.jit_whole or self._mode.jit:
            return False
        self._leave_xla()
        return True

    def _built(self, function: Callable[..., Any], arguments: tuple, lanes: int) -> Callable[..., Any]:
        """`function`, of the arrays of its arguments."""
        tensors = list(map(tf.convert_to_tensor, trees.flatten(arguments).arrays))

        def of_arrays(*tensors: tf.Tensor) -> Any:
            return self._mode.with_noise(function)(*trees.unflatten(arguments, iter(tensors)))

        if not (self._shares and self.jit and _is_on_cpu()):
            traced = self.trace(of_arrays, *tensors)
            return lambda *arrays: tf.nest.map_structure(np.array, traced(*map(tf.convert_to_tensor, arrays)))
        shared = len(trees.flatten(arguments[:-1]).arrays)
        traced = self.trace(
            of_arrays, *tensors[:shared], *(t[: len(t) // lanes] if lanes > 1 else t for t in tensors[shared:])
        )

        def in_lanes(*tensors: tf.Tensor) -> Any:
            if lanes == 1:
                return traced(*tensors)
            each = zip(*(tf.split(tensor, lanes) for tensor in tensors[shared:]), strict=True)
            results = [traced(*tensors[:shared], *own) for own in each]
            return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *results)

        return Executable(tf.function(in_lanes, autograph=False).get_concrete_function(*tensors))

    def run(self, function: Callable[..., Any], *arguments: Any, lanes: int = 1) -> Any:
        """The arrays from a pure `function` of `arguments`, among which this object is, on the fastest path that runs.

        Any model whose arguments have the same structure shares the compiled function. The last argument and the
        result may be cut into equal `lanes` along their first axis, which a CPU then runs at once on several cores.
        """
        arrays, structure, is_complete = trees.flatten(arguments)
        call, key = _interruptibly if self._shares else operator.call, (function, lanes, structure)
        kept = SHARED if is_complete else self._compiled
        if (compiled := kept.pop(key, None)) is not None:
            kept[key] = compiled
            return call(compiled, *arrays)
        while True:
            try:
                result = call(compiled := self._built(function, arguments, lanes), *arrays)
                break
            except XLA_ERRORS:
                if not self.give_up_xla():
                    raise
        if not self._mode.eager:
            kept[function, lanes, trees.flatten(arguments).structure] = compiled
        if len(SHARED) > _KEPT:
            del SHARED[next(iter(SHARED))]
        return result
