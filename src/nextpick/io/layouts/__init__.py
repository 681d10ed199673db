"""Known exports. Each is a TOML file in this folder, and is matched by its header."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from nextpick.data.vocabulary import bare_name
from nextpick.options.reading import EventMeaning, StatusMeaning
from nextpick.settings import Settings


class Layout(Settings):
    """What the columns and values of one export mean.

    Attributes:
        header: The columns that tell it from others.
        columns: For each role, the columns that may play it. The first that holds a value does.
        marks: The columns that say whether a row stands.
        events: The meanings of its own events.
        statuses: The meanings of its own statuses.
        guests: The user ids that stand for guests.
        time_format: The order of day and month.
        lines: The columns that may hold a list of records, one for each item.
        merged: For a column, the others that fill its empty cells.
        product: In a catalogue, the column that groups a product's variants.
        of_variants: Patterns for the columns that describe a variant, and not its product.
    """

    header: tuple[str, ...] = ()
    columns: dict[str, tuple[str, ...]] = {}
    marks: tuple[str, ...] = ()
    events: dict[str, EventMeaning] = {}
    statuses: dict[str, StatusMeaning] = {}
    guests: tuple[str, ...] = ()
    time_format: str | None = None
    lines: tuple[str, ...] = ()
    merged: dict[str, tuple[str, ...]] = {}
    product: str | None = None
    of_variants: tuple[str, ...] = ()


def layout_for(names: Sequence[str]) -> Layout:
    """The export that has a header with these `names`, or else a layout that says nothing."""
    header = set(map(bare_name, names))
    return next((layout for layout in _layouts() if header.issuperset(map(bare_name, layout.header))), Layout())


def product_column(names: Sequence[str]) -> str | None:
    """The column that groups variants, in a known export's catalogue that has these `names` beside its ids."""
    exports = [layout for layout in _layouts() if layout.product]
    return next((each.product for each in exports if layout_for([*names, *each.columns["item"]]) is each), None)


@cache
def _layouts() -> list[Layout]:
    found = sorted((file for file in files(__package__).iterdir() if file.name.endswith(".toml")), key=str)
    return [Layout.model_validate(tomllib.loads(file.read_text("utf-8"))) for file in found]
