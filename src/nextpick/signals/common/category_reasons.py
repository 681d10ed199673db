"""Items that share a category, in words that can be shown to a customer."""

import re
import string

from nextpick.data.attributes import RAREST
from nextpick.runtime.progress import counted
from nextpick.signals.common.reason import Reason

_LONGEST_NAME = 40  # characters; a longer value is a description
_CODE_COLUMN = re.compile(r"(^|[_ ])(id|no|code|key|sku)$")
_MAKER_COLUMN = re.compile("brand|manufacturer|vendor|supplier|maker|publisher")
_WORDS = re.compile(r"[^\W\d_]{3}|^\D+$")
_NO_MEANING = re.compile(r"(?i)^(true|false|yes|no|.|none|null|n/?a|unknown|undefined|other|misc\w*|default)$|_")
_SHOUTED = re.compile(r"[A-Z]{4}")  # shorter runs are initials


def others_in_words(verb: str, count: int, column: str, value: str, is_title: bool) -> Reason:
    """Such as "bought 2 other items in Dairy". A value that is a code, a flag or a description is not shown.

    Args:
        verb: What the user did with them.
        count: How many other items have the value.
        column: The category's name, which is never shown.
        value: The value that they share.
        is_title: Whether the column holds the items' names, so that they are versions of one product.
    """
    column = column.removesuffix(RAREST)
    if not _is_readable(column, value):
        others = "a similar item" if count == 1 else counted(count, "similar item")
        return Reason(f"{verb} {others}", "same_kind", count=count)
    if is_title:
        return Reason(f"{verb} {_others(count, 'version')} of {value}", "same_product", count=count, name=value)
    if _MAKER_COLUMN.search(column):
        return Reason(f"{verb} {_others(count, 'item')} from {value}", "same_brand", count=count, name=value)
    shown = string.capwords(value) if value.isupper() and _SHOUTED.search(value) else value
    return Reason(f"{verb} {_others(count, 'item')} in {shown}", "same_category", count=count, name=value)


def _others(count: int, noun: str) -> str:
    return f"another {noun}" if count == 1 else counted(count, f"other {noun}")


def _is_readable(column: str, value: str) -> bool:
    if _CODE_COLUMN.search(column) or _NO_MEANING.search(value):
        return False
    return len(value) <= _LONGEST_NAME and not value.endswith(".") and bool(_WORDS.search(value))
