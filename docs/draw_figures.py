"""Draws the manual's images: `python docs/draw_figures.py [PAGE ...]`.

An image that directly follows a Python example is the last figure of that example.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS_DIRECTORY = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```(?:\n\n!\[[^\n]*\]\((images/[^)]+)\))?", re.MULTILINE | re.DOTALL)


def save_current_figure(path):
    """Save a palette PNG, which is about a third of the size of a full-colour one."""
    plt.gcf().savefig(buffer := io.BytesIO(), dpi=110)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def draw_page_figures(page):
    examples, namespace = EXAMPLE.findall(page.read_text("utf-8")), {"__name__": "example"}
    if not any(image for _, image in examples):
        return
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for code, image in examples:
            exec(compile(code, page.name, "exec"), namespace)
            if image:
                save_current_figure(DOCS_DIRECTORY / image)
            plt.close("all")


if __name__ == "__main__":
    for page in [Path(name) for name in sys.argv[1:]] or sorted(DOCS_DIRECTORY.glob("*.md")):
        draw_page_figures(page)
