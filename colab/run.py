"""Runs the notebooks that are named, or all, and keeps their outputs in them."""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

from tfp_banana.support import files


def _logged(output: nbformat.NotebookNode) -> bool:
    """Whether it is from TensorFlow's log, which speaks of the machine."""
    return output.get("name") == "stderr" or output.get("text", "").startswith("INFO:tensorflow:")


def run(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    for cell in (own for own in notebook.cells if own.cell_type == "code"):
        cell.outputs = [own for own in cell.outputs if not _logged(own)]
    with files.replacing(path) as scratch:
        nbformat.write(notebook, scratch)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        run(Path(name))
