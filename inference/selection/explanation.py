"""The choice among candidates, in words."""

from collections.abc import Mapping, Sequence

from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture

MAX_NAMED_ALTERNATIVES = 3


def explain_choice(ranked: Sequence[tuple[Mixture, float]], criterion_name: str) -> str:
    """What the first of the `ranked` mixtures assumes, and how far the scores of the next best are behind its."""
    best, best_score = ranked[0]
    families = best.family.values() if isinstance(best.family, Mapping) else [best.family]
    phrases = [family.describe_assumptions() for family in families if isinstance(family, Family)]
    assumptions = "; ".join(dict.fromkeys(filter(None, [*phrases, "uniform noise for outlying rows" * best.noise])))
    text = f"{criterion_name} prefers {_count_clusters(best)} of {best.name}" + f" ({assumptions})" * bool(assumptions)
    margins = [
        f"by {score - best_score:,.1f} over {_count_clusters(other)}"
        for other, score in ranked
        if other.n_clusters != best.n_clusters
    ][:1]
    other_scores = {other.name: score for other, score in reversed(ranked) if other.name != best.name}
    names = sorted(other_scores, key=other_scores.__getitem__)[: 1 if margins else MAX_NAMED_ALTERNATIVES]
    margins += [f"by {other_scores[name] - best_score:,.1f} over {name}" for name in names]
    return ", ".join([text, *margins[:-2], *[" and ".join(margins[-2:])] * bool(margins)]) + "."


def _count_clusters(mixture: Mixture) -> str:
    return f"{mixture.n_clusters} cluster{'s' * (mixture.n_clusters > 1)}"
