import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in parallel.
os.environ.setdefault("MPLBACKEND", "Agg")

import keras
import pytest

from tfp_banana.network import compiler

compiler._KEPT = 48  # Tests far apart share their networks.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`extra` and `every_case` imply `slow`. Of any other slow test, the cases after the first are `extra`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("extra") or item.get_closest_marker("every_case"):
            item.add_marker("slow")
        elif item.get_closest_marker("slow"):
            if (test := item.nodeid.partition("[")[0]) in seen:
                item.add_marker("extra")
            seen.add(test)


def pytest_runtest_logstart():
    """TensorFlow keeps millions of objects from earlier tests, and each full collection would go through them all."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
