"""Each notebook runs from top to bottom, draws its pictures, and shows what its text says."""

import os

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT

CLAIMS = {
    "1_ignore_a_shortcut": """
assert accuracy["ignoring the corners"] > accuracy["plain prior"] + 0.05
assert audits.loc["holds"].tolist() == [False, True]""",
    "2_your_own_table": """
assert audits.holds.tolist() == [True, True, False, True, True, True]
assert accuracy["enforced"] > 0.7""",
    "3_physics": """
plain, lawful = (report.loc[name] for name in models)
assert lawful.holds and not plain.holds and lawful["error after 5 s"] < plain["error after 5 s"] / 5
assert abs(damping.mean() - 0.4) < 3 * damping.std() < 0.2""",
    "4_calibrate_from_a_summary": """
assert scores.ECE["with the rate"] < scores.ECE["plain"] / 2 and scores.AUROC["with the rate"] > 0.8""",
    "5_transfer_and_serve": """
assert error["moved prior"] < error["plain prior"] / 2
assert answer["unseen"].numpy().tolist() == [False, False, True]""",
    "6_layers": """
assert falling[1] < falling[0] / 3 and np.array_equal(loaded.predict(grid), informed.predict(grid))""",
    "7_images": """
assert served_accuracy > 0.95 > scores.accuracy["plain"]
assert doubt["negatives"].median() > 5 * doubt["digits"].mean()""",
    "8_text": """
assert accuracy > 0.9 and draws[:, 0].min() > 0.5 > draws[:, 1].max()""",
    "9_find_a_shortcut": """
assert min(accuracy["from the suspect"], accuracy["from five pairs"]) > 0.9 > 0.7 > accuracy["plain"]
assert audits.holds.tolist() == [False, True] and leak.columns == ["reminders"]""",
}
IN_CI = ("3_physics",)


def read(name):
    return nbformat.read(ROOT / "colab" / f"{name}.ipynb", 4)


def test_all_are_valid_show_their_pictures_and_begin_with_the_one_install_cell():
    assert sorted(path.stem for path in ROOT.glob("colab/*.ipynb")) == list(CLAIMS)
    installs = set()
    for notebook in map(read, CLAIMS):
        nbformat.validate(notebook)
        first, *rest = (cell for cell in notebook.cells if cell.cell_type == "code")
        installs.add(first.source)
        assert not first.outputs and all(cell.execution_count and '"pip"' not in cell.source for cell in rest)
        assert sum("image/png" in output.get("data", {}) for cell in rest for output in cell.outputs) >= 2
    assert len(installs) == 1


@pytest.mark.slow
@pytest.mark.every_case
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in IN_CI else pytest.mark.extra) for name in CLAIMS]
)
def test_it_runs(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    if name == "8_text":
        pytest.importorskip("keras_hub", exc_type=ImportError)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    notebook = read(name)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    assert not any("KnowledgeWarning" in output.get("text", "") for output in outputs)
