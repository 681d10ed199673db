"""The parts that a table's columns can play, and finding them by their names."""

from collections.abc import Iterable, Sequence

from nextpick.data.read_spec import ReadSpec
from nextpick.data.vocabulary import bare_name, vocabulary
from nextpick.errors import InputError

ROLES = ("user", "item", "time", "order", "event", "basket", "price", "quantity")


def find_named(names: Sequence[str], wanted: str | None) -> str | None:
    """The one of a header's `names` that is called `wanted`, give or take letter case, spaces and punctuation."""
    if wanted is None or wanted in names:
        return wanted
    return next((name for name in names if bare_name(name) == bare_name(wanted)), None)


def find_all_named(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """`find_named` among a header's `names` for each that is `wanted`, without those that it lacks."""
    found = (find_named(names, name) for name in wanted)
    return list(filter(None, found))


def usual_names(names: Sequence[str], role: str) -> list[list[str]]:
    """Three lists from a header's `names`: the `role`'s own name, the usual names for it, and the vague ones."""
    tiers = ({role}, vocabulary()["usual_columns"][role], vocabulary()["vague_columns"].get(role, set()))
    return [sorted(name for name in names if bare_name(name) in known) for known in tiers]


def find_usual(names: Sequence[str], role: str, where: str, *, last_resort: bool = True) -> str | None:
    """The one column that has the role's own name or, failing that, a usual name for it.

    Args:
        names: The table's header.
        role: The part to be played, such as "user".
        where: What to call the table if two columns fit equally well, which is an error.
        last_resort: Whether vague names count too, such as `product` for the item.
    """
    tiers = usual_names(names, role)
    fitting = next(filter(None, tiers if last_resort else tiers[:-1]), [])
    if len(fitting) > 1:
        rivals = " and ".join(map(repr, fitting))
        raise InputError(f"{where}: {rivals} could each be the {role} column. Choose one with --{role}-col.")
    return fitting[0] if fitting else None


def find_column(names: Sequence[str], role: str, spec: ReadSpec, where: str, *, last_resort: bool = True) -> str | None:
    """The column that the `spec` names for the role, or else what `find_usual` finds with the other arguments."""
    return find_named(names, spec.column(role)) or find_usual(names, role, where, last_resort=last_resort)


def missing_column(names: Sequence[str], role: str, where: str) -> InputError:
    """The error for a `role` that none of the `names` of the table `where` plays."""
    other = ", or a column that numbers each user's baskets with --order-col" if role == "time" else ""
    return InputError(f"{where} has no {role} column. Name it with --{role}-col{other}. {listing(names)}")


def listing(names: Sequence[str]) -> str:
    """A sentence that lists the `names` of a table's columns."""
    return f"Its columns are: {', '.join(names) or 'none'}."
