"""Rewriting the JSON of format version 1, which stored Python names, as version 2. The arrays need no change."""

from typing import Any

from mixzoo.core.serialization.registry import USER_TAG_PREFIX, get_class, get_field_keys
from mixzoo.core.serialization.version1_names import CLASSES, CROSSOVER_RUN_KIND, READ_OPTIONS


def migrate_node(node: Any) -> Any:
    """The version 2 form of a version 1 manifest node."""
    if isinstance(node, list):
        return [migrate_node(entry) for entry in node]
    if not isinstance(node, dict):
        return node
    ((node_type, content),) = node.items()
    if node_type != "class":
        return {node_type: migrate_node(content)}
    name, old_fields = content
    tag, keys = (name, _find_inherited_keys(name)) if name.startswith(USER_TAG_PREFIX) else CLASSES[name]
    fields = {keys.get(field, field): migrate_node(value) for field, value in old_fields.items()}
    if tag == "fit":
        # Version 1 also recorded disagreement implicitly: crossover ran only when restarts disagreed.
        has_crossover = CROSSOVER_RUN_KIND in _get_run_kinds(fields["run_history"])
        fields["restarts_disagree"] = fields.get("restarts_disagree", False) or has_crossover
    return {"class": [tag, fields]}


def migrate_read_options(options: dict[str, Any]) -> dict[str, Any]:
    return {READ_OPTIONS.get(name, name): value for name, value in options.items()}


def _find_inherited_keys(tag: str) -> dict[str, str]:
    """Version 1 field name -> key, for the fields that a user's class inherits from library classes."""
    current_keys = set(get_field_keys(get_class(tag)).values())
    return {
        field: key
        for _, keys in CLASSES.values()
        for field, key in keys.items()
        if key in current_keys and field not in current_keys
    }


def _get_run_kinds(run_history: dict[str, Any]) -> list[str]:
    """The column "kind" of an encoded data frame."""
    _, columns = run_history["frame"]
    names, values = columns["mapping"]
    return values[names.index("kind")]["array"][0]
