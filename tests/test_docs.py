"""Every Python example in the README and the manual runs, and the API reference covers every public name."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_MODULES = ["mixzoo", "mixzoo.datasets", "mixzoo.extending", "mixzoo.testing"]


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), names)
        plt.close("all")
    assert "mz" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_links_every_page():
    linked_pages = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert {page.name for page in PAGES[1:]} - linked_pages == {"index.md", "changelog.md"}


def build_api_entries(directory):
    """Build api.md alone as XML, and return the signature and the content of each entry, by full name."""
    (directory / "index.md").write_text((ROOT / "docs/api.md").read_text("utf-8"), "utf-8")
    command = [sys.executable, "-m", "sphinx", "-b", "xml", "-c", ROOT / "docs", directory, directory / "xml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {
        signature.get("ids"): (signature, entry.find("desc_content"))
        for entry in ElementTree.parse(directory / "xml/index.xml").iter("desc")
        for signature in entry.findall("desc_signature")
    }


def test_api_reference_has_every_public_name(tmp_path):
    entries = build_api_entries(tmp_path)
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in set(module.__all__) - {"datasets"}:
            value = getattr(module, name)
            signature, content = entries.get(f"{module.__name__}.{name}") or entries[f"mixzoo.{name}"]
            assert content.find("paragraph") is not None, f"{name} has no docstring"
            if inspect.isfunction(value) or inspect.isclass(value):
                parameters = inspect.signature(value).parameters.values()
                expected = {item.name for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD} - {"cls"}
                assert expected <= {text.strip() for text in signature.itertext()}, name
