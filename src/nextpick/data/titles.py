"""Which of a catalogue's columns has the items' names."""

import re

_TITLE_NAMES = (
    re.compile(
        r"^((other_)?(item|product|prod|article|lineitem|display|short)[_ ]?)?(name|title)$|^(other_)?(product|item)$"
    ),
    re.compile(r"^(?!.*(brand|type|group|category|department|colou?r|vendor|supplier|section)).*(name|title)"),
    re.compile(r"desc"),
    re.compile(r"type"),
)
_SURE_TITLE_NAMES = _TITLE_NAMES[:3]  # a "type" may well hold tags
_TAG_NAME = re.compile(r"(tags|categories|genres|keywords|labels|collections)$")
_TITLE_VARIETY = 0.2  # of the most varied text's; a column with fewer values groups items


def is_called_like_a_title(name: str) -> bool:
    """Whether a column with this `name` surely holds names or descriptions."""
    return any(form.search(name) for form in _SURE_TITLE_NAMES)


def likeliest_title(distinct: dict[str, int]) -> str | None:
    """The best of some text columns, given how many `distinct` values each has."""
    most = max(distinct.values(), default=0)

    def fitness(name: str) -> tuple[int, int]:
        rank = next((rank for rank, form in enumerate(_TITLE_NAMES) if form.search(name)), len(_TITLE_NAMES))
        return -rank, distinct[name]

    fitting = [name for name in distinct if distinct[name] >= _TITLE_VARIETY * most and not _TAG_NAME.search(name)]
    return max(fitting, key=fitness, default=None)
