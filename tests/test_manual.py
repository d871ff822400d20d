"""The code in the README and the docs runs, and so does the demo from a wheel."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

from tests.helpers import ROOT

pytestmark = pytest.mark.slow
PAGES = {
    path.name: re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_the_code_of_a_page_runs_without_a_knowledge_warning(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(PAGES[page]), {})
    assert "nan" not in re.findall(r"\w+", capsys.readouterr().out.lower())


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT / "tfp_banana", tmp_path / "source" / "tfp_banana")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", "site", "./source"]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=tmp_path, check=True)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.run(
        [sys.executable, "-m", "tfp_banana.demo"],
        cwd=tmp_path,
        env=environment,
        check=True,
        capture_output=True,
        text=True,
    ).stdout
    plain, learned = map(float, re.findall(r"accuracy ([\d.]+)%", printed))
    assert learned > plain + 5 and learned > 85
    assert (tmp_path / "demo_output" / "saliency.png").stat().st_size > 5000
    served = tf.saved_model.load(str(tmp_path / "demo_output" / "saved_model"))
    assert served.serve(tf.zeros((3, 256)))["probability"].shape == (3, 10)
