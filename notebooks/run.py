"""Execute the notebooks: `python notebooks/run.py [--save] [name ...]`. With --save, their outputs are rewritten."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

names = [argument for argument in sys.argv[1:] if argument != "--save"]
for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    if path.stem in (names or [path.stem]):
        print(path.name, flush=True)
        notebook = NotebookClient(nbformat.read(path, 4), timeout=900, record_timing=False).execute()
        if "--save" in sys.argv:
            for cell in notebook.cells:
                if cell.cell_type == "code":  # progress bars and notices are not results
                    cell.outputs = [
                        output
                        for output in cell.outputs
                        if output.get("name") != "stderr" and output.get("data", {}).get("text/plain") != ""
                    ]
            nbformat.write(notebook, path)
