"""Files that do not have a row for each event. Each is a question, whose answer is the query that gives such rows."""

import re
from itertools import chain
from pathlib import PurePath

from nextpick.data.columns import find_named, usual_names
from nextpick.io.files.parts import Part
from nextpick.questions import OpenQuestions, Question

_NUMBERED_ITEM = re.compile(r"(?i)((line)?[\W_]*item|product|sku|article)[\W_]*(id[\W_]*)?\d+")
_PACKED_ID = re.compile(r"\b(product_id|sku):")


def check_shape_of_log(parts: list[Part], roles: list[dict[str, str]]) -> None:
    """Ask about orders beside their lines, and about a column for each line. `roles` are those of the `parts`."""
    with_roles = list(zip(parts, roles, strict=True))
    orders = [part for part, found in with_roles if "user" in found and "item" not in found]
    lines = [part for part, found in with_roles if "item" in found and "user" not in found]
    if orders and lines:
        _ask_to_join(orders[0], lines[0])
    for part, found in with_roles:
        numbered = [name for name in part.table.columns if _NUMBERED_ITEM.fullmatch(name)]
        if len(numbered) > 1 and found.get("item") in (None, *numbered):
            _ask_to_stack(part, numbered)


def _ask_to_join(orders: Part, lines: Part) -> None:
    shared = [name for name in orders.table.columns if find_named(lines.table.columns, name) == name]
    key = next(chain(*usual_names(shared, "basket"), shared), "order_id")
    query = f'SELECT * FROM {_table(orders)} JOIN {_table(lines)} USING ("{key}")'
    text = f"{orders.where} has customers and no items, and {lines.where} has items and no customers. Join them."
    raise OpenQuestions([Question(text, [{"query": query}])])


def _ask_to_stack(part: Part, names: list[str]) -> None:
    packed = _PACKED_ID.search(str(part.table[names[0]].drop_nulls().first()))
    selects = []
    for name in names:
        item = f"SPLIT_PART(SPLIT_PART(\"{name}\", '{packed[0]}', 2), '|', 1)" if packed else f'"{name}"'
        selects.append(f'SELECT *, {item} AS item FROM {_table(part)} WHERE "{name}" IS NOT NULL')
    text = f"{part.where} has a column for each of an order's items: {', '.join(names)}. A log needs a row for each."
    raise OpenQuestions([Question(text, [{"query": " UNION ALL ".join(selects), "item_col": "item"}])])


def _table(part: Part) -> str:
    return f'"{PurePath(part.where).name.partition(".")[0]}"'
