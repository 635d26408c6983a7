"""Sphinx configuration of the manual: `make docs` writes the site to build/docs."""

import inspect

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.ext import napoleon

import mixzoo

project = "mixzoo"
release = mixzoo.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_default_options = {"members": True, "inherited-members": "Family, ExponentialFamily, Distribution"}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "sphinx_book_theme"
html_title = f"mixzoo {release}"
html_theme_options = {"use_download_button": False, "footer_content_items": [], "navbar_persistent": []}
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_math_renderer = "mathml"

INTERNAL_MEMBERS = {"restored", "declare_for", "scales"}
NUMPYDOC_CONFIG = napoleon.Config(
    napoleon_use_param=False, napoleon_use_rtype=False, napoleon_custom_sections=[("Attributes", "params_style")]
)


def render_math(translator, node):
    """Write a formula as MathML, which browsers display without a script or a network request."""
    is_block = isinstance(node, nodes.math_block)
    markup = tex2mathml(node.astext(), as_block=is_block)
    # Browsers put no space around a function's name, so "p ln n" would read "plnn".
    markup = markup.replace("<mi>ln</mi>", '<mo lspace="0.17em" rspace="0.17em">ln</mo>')
    translator.body.append(f"<p>{markup}</p>" if is_block else markup)
    raise nodes.SkipNode


def convert_docstring(app, what, name, member, options, lines):
    """Convert numpydoc sections. Napoleon's own handler would read a property's text before a colon as its type."""
    lines[:] = napoleon.NumpyDocstring(lines, NUMPYDOC_CONFIG).lines()


def skip_member(app, what, name, member, is_skipped, options):
    """Omit internal members, and the methods inherited from other libraries."""
    is_external = inspect.isroutine(member) and not (getattr(member, "__module__", "") or "").startswith("mixzoo")
    return is_skipped or is_external or name in INTERNAL_MEMBERS


def setup(app):
    app.add_html_math_renderer("mathml", (render_math, None), (render_math, None))
    app.connect("autodoc-process-docstring", convert_docstring)
    app.connect("autodoc-skip-member", skip_member)
