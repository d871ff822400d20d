"""A file's place says what it may import."""

import ast
import re

import pytest

from tests.helpers import ROOT, run_python

PACKAGE = ROOT / "tfp_banana"
ORDER = [
    *("demo", "shortcuts", "plots", "estimators", "datasets", "preprocessing", "transfer", "auditing", "calibration"),
    *(
        "comparison",
        "measures",
        "analysis",
        "callbacks",
        "model",
        "keras_fit",
        "saving",
        "fitting",
        "inference",
        "posterior",
        "layers",
        "priors",
    ),
    *("summary", "knowledge", "spec", "prediction", "likelihoods", "data", "network", "gaussian", "support", "compat"),
    "exceptions",
]
INFERENCE = [
    "catalogue",
    "pretraining",
    "ensemble",
    "laplace",
    "swag",
    "variational",
    "sampling",
    "gauss_newton",
    "terms",
]


def place(parts):
    """Later places are lower. In `inference/`, what the methods share comes last."""
    inner = INFERENCE.index(parts[1]) if parts[0] == "inference" and parts[1] in INFERENCE else len(INFERENCE)
    return ORDER.index(parts[0]), inner


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *parts = filter(None, f"{getattr(node, 'module', '')}.{alias.name}".split("."))
                if package == "tfp_banana" and parts:
                    yield parts


def test_no_import_points_up():
    paths = set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
    own = {path: place(path.relative_to(PACKAGE).with_suffix("").parts) for path in paths}
    assert not [(path.name, parts) for path in paths for parts in imports(path) if place(parts) < own[path]]


def test_the_tests_mirror_the_package():
    folders = [path.parent.relative_to(PACKAGE) for path in PACKAGE.glob("*/**/__init__.py")]
    assert folders and not [folder for folder in folders if not any((ROOT / "tests" / folder).rglob("test_*.py"))]


def test_the_architecture_page_lists_the_same_order():
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.M)
    assert re.findall(r"`(\w+)(?:/|\.py)`", " ".join(cells))[: len(ORDER)] == ORDER


def test_fitting_never_asks_which_method_it_has():
    text = "".join(path.read_text("utf-8") for path in (PACKAGE / "fitting").glob("*.py"))
    assert not re.search(r"(isinstance|type)\([\w.]*method|method\.(name|title) *(==|!=|in )", text)
    assert not re.search(r"inference\.(sampling|ensemble|variational|swag|laplace|gauss_newton)", text)


@pytest.mark.slow
def test_the_import_leaves_out_what_a_fit_does_not_need(tmp_path):
    code = """
import sys, keras, tensorflow_probability.python.distributions
before = set(sys.modules)
import tfp_banana
lazy = ("sklearn", "matplotlib", "tfp_banana.datasets", "tfp_banana.estimators", "tfp_banana.plots")
print([name for name in set(sys.modules) - before if name.startswith(lazy)], tfp_banana.plots.__name__)
"""
    assert run_python(code, cwd=tmp_path).strip() == "[] tfp_banana.plots"
