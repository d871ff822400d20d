import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in parallel.
os.environ.setdefault("MPLBACKEND", "Agg")

import keras
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks each case of a slow test after the first as `extra`, unless the test asks for `every_case`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("every_case"):
            if (test := item.nodeid.partition("[")[0]) in seen:
                item.add_marker("extra")
            seen.add(test)


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
