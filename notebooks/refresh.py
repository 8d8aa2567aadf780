"""Runs each notebook and stores its output, so that it shows its figures when it is opened."""

import tempfile
from pathlib import Path

import nbclient
import nbformat


def is_passing_message(output):
    """Progress bars, and warnings, which name the kernel's temporary files."""
    return output.output_type == "stream" and output.name == "stderr"


for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, timeout=600, record_timing=False)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_passing_message(output)]
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} kB")
