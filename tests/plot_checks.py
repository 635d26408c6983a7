"""What the tests of plots share."""

import io
import itertools
from xml.etree import ElementTree

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg

import mixzoo as mz
from mixzoo.plots import gallery

SPECIAL_NAMES = ["$x$", "_first", "a<b", r"\frac{$", r"5\$ $"]


def fit_mixture(family, data, n_clusters=2, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, n_init=2, random_state=0, **options)


def assert_legible(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    bounds = figure.get_tightbbox(canvas.get_renderer())
    assert min(bounds.x0, bounds.y0, figure.get_figwidth() - bounds.x1, figure.get_figheight() - bounds.y1) > -0.01
    for axes in figure.axes:
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            boxes = [
                label.get_window_extent() for label in labels if label.get_text() and label.get_rotation() % 90 == 0
            ]
            assert not any(a.padded(-1).overlaps(b.padded(-1)) for a, b in itertools.pairwise(boxes))


def draw_all_kinds(result, data=None, y=None):
    kinds = []
    for kind, caption, figure in gallery(result, data, y):
        assert_legible(figure)
        assert caption.endswith(".")
        kinds.append(kind)
    return kinds


def extract_texts(figure):
    """The text of the saved figure. A formula would be there glyph by glyph."""
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file := io.BytesIO(), format="svg")
    return [node.text or "" for node in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")]
