"""Imports point down the layout of docs/architecture.md."""

import ast
import re

from tests.helpers import ROOT

ORDER = re.findall(
    r"`(\w+)/?`",
    " ".join(re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.M)),
)


def test_no_import_points_up():
    package, upward = ROOT / "tfp_banana", []
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tfp_banana"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, name) for name in used if ORDER.index(name) < ORDER.index(own)]
    assert not upward
