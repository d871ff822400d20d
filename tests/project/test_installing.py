"""The notebooks' install cell, from a wheel and from a git URL; then the demo, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
import tensorflow as tf

from tests.helpers import ROOT
from tests.project.test_notebooks import read


def run(*command, cwd):
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # To pip, 0 means no isolation.
    result = subprocess.run(command, cwd=cwd, env={**plain, **offline}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert not re.search(r"(User|Sampling|Knowledge)Warning", result.stderr), result.stderr[-3000:]
    return result.stdout


def environment(folder):
    """One that, like Colab, has the dependencies already and lacks this package."""
    venv.create(folder / "env", symlinks=True)
    borrowed = folder / "borrowed"
    borrowed.mkdir()
    for entry in os.scandir(sysconfig.get_path("purelib")):
        if "tfp_banana" not in entry.name:
            (borrowed / entry.name).symlink_to(entry.path)
    hook = f"import site; site.addsitedir({str(borrowed)!r})"  # This also runs that of setuptools, for distutils.
    (next(folder.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(hook)
    return folder / "env" / "bin" / "python"


def install(kind, tmp_path):
    """The Python of an environment with the package, and a folder to work in."""
    source, work = tmp_path / "source", tmp_path / "work"
    work.mkdir()
    for name in ("tfp_banana", "tests", "colab", "saved_priors"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if kind == "clone":
        source, address = source.rename(work / "tfp_banana"), ""
    elif kind == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path)
        address = str(next(tmp_path.glob("tfp_banana-*.whl")))
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
            run("git", *arguments, cwd=source)
        address = f"git+{source.as_uri()}"

    python, cell = environment(tmp_path), read("1_ignore_a_shortcut").cells[1].source
    run(python, "-c", cell.replace('SOURCE = ""', f"SOURCE = {address!r}"), cwd=work)
    shutil.rmtree(source)
    installed = {path.name.partition("-")[0] for path in tmp_path.glob("env/lib/*/site-packages/*") if path.is_dir()}
    assert installed == {"tfp_banana"}
    return python, work


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["git", "clone"])
def test_a_git_url_or_a_clone_beside_the_notebook_installs_every_module(kind, tmp_path):
    def modules(package):
        return {path.relative_to(package) for path in package.rglob("*.py")}

    install(kind, tmp_path)
    assert modules(next(tmp_path.glob("env/lib/*/site-packages/tfp_banana"))) == modules(ROOT / "tfp_banana")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(kind, tmp_path):
    python, work = install(kind, tmp_path)
    printed = run(python, "-m", "tfp_banana.demo", cwd=work)
    plain, learned = map(float, re.findall(r"accuracy is ([\d.]+)%", printed))
    assert learned > plain + 5 and learned > 85
    assert "After: the knowledge holds" in printed
    assert all((work / "demo_output" / f"{name}.png").stat().st_size > 5000 for name in ("suspect", "saliency"))
    served = tf.saved_model.load(str(work / "demo_output" / "saved_model"))
    assert served.serve(tf.zeros((3, 256)))["probability"].shape == (3, 10)
