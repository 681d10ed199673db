"""Ids that a model lacks only because of how they are spelt."""

import polars as pl

from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.errors import InputError

_CHANCE_VARIANTS = 0.05  # of the items that match: a shop may have both 85123a and 85123A, and sell only one
_AFFIXES = (
    r"^\p{L}+[-_ :/.]",
    r"^\p{L}+",
    r"[-_ :/.]\p{L}+$",
    r"^.*/",
    r"[-_ ]",
)  # as in UK-85123, SKU85123, 85123-UK, gid://shop/85123 and SKU-85123


def find_variants(unknown: pl.Series, known: Ids) -> list[tuple[str, str]]:
    """Pairs of an unknown id and a known one that differ only in leading zeros or letter case."""
    if unknown.is_empty() or not len(known):
        return []
    keys = id_keys(unknown)
    codes = known.encode_loosely(keys)
    found = codes != UNKNOWN
    return list(zip(keys.filter(found), id_keys(known.decode(codes[found])), strict=True))


def find_affixed(unknown: pl.Series, known: Ids) -> list[tuple[str, str]]:
    """The same pairs for ids that differ in a prefix or suffix, by the kind of affix that gives the most."""
    keys = id_keys(unknown)
    known_keys = id_keys(known.values)
    if keys.is_empty():
        return []
    found = []
    for affix in _AFFIXES:
        longer = pl.DataFrame({"unknown": keys, "known": keys.str.replace(affix, "")})
        longer = longer.filter(pl.col("known").is_in(known_keys.implode()))
        shorter = pl.DataFrame({"unknown": known_keys.str.replace(affix, ""), "known": known_keys})
        shorter = shorter.filter(pl.col("unknown").is_in(keys.implode()))
        found += [longer.rows(), shorter.unique("unknown", maintain_order=True).rows()]
    return max(found, key=len)


def count_unmatched(listed: pl.Series, known: Ids, where: str, noun: str, any_affix: bool = False) -> int:
    """How many of the listed ids the model lacks. One that it has in another spelling is refused.

    Args:
        listed: The ids that the user gave.
        known: The model's.
        where: What to call the list in an error.
        noun: Whose ids they are: "user" or "item".
        any_affix: Whether one id with a prefix or suffix more or less is enough. Otherwise most must have it.
    """
    listed = listed.drop_nulls().unique(maintain_order=True)
    unknown = listed.filter(known.encode(listed) == UNKNOWN)
    variants = find_variants(unknown, known)
    if not variants and (any_affix or len(unknown) == len(listed)):
        affixed = find_affixed(unknown, known)
        variants = affixed if any_affix or 2 * len(affixed) > len(listed) else []
    if variants:
        raise misspelt(variants, where, noun)
    return len(unknown)


def check_users(listed: pl.Series, known: Ids, where: str, owner: str = "the log") -> None:
    """Refuse users `listed` in the file `where` that are `known` to their `owner` in another spelling.

    Among many new ones, a few may be so by chance.
    """
    distinct = listed.unique(maintain_order=True)
    unknown = distinct.filter(known.encode(distinct) == UNKNOWN)
    if (variants := find_variants(unknown, known)) and 10 * len(variants) >= len(unknown):
        raise misspelt(variants, where, "user", owner)


def respelt(listed: pl.Series, known: Ids) -> list[tuple[str, str]]:
    """The variants among the distinct `listed` ids, if they show that their table spells ids unlike the `known` ones.

    Zeros are never lost by chance. Another letter case may be another product, so a few such variants are let pass.
    """
    unknown = listed.filter(known.encode(listed) == UNKNOWN)
    variants = find_variants(unknown, known)
    spellings = set(id_keys(listed)) if variants else set()
    variants = [
        (given, stored) for given, stored in variants if stored not in spellings
    ]  # a table with both tells them apart
    if len(variants) > _CHANCE_VARIANTS * (len(listed) - len(unknown)):
        return variants
    return [(given, stored) for given, stored in variants if given.lower() != stored.lower()]


def check_spelt_alike(table: pl.DataFrame, reference: pl.DataFrame, where: str, owner: str) -> None:
    """Refuse a `table` from the file `where` that spells users or items unlike the `reference` of its `owner`."""
    check_users(table["user"], Ids().extended(reference["user"]), where, owner)
    known = Ids().extended(reference["item"])
    listed = table["item"].drop_nulls().unique(maintain_order=True)
    affixed = find_affixed(listed, known) if (known.encode(listed) == UNKNOWN).all() else []
    variants = affixed if 2 * len(affixed) > len(listed) else respelt(listed, known)
    if variants:
        raise misspelt(variants, where, "item", owner)


def misspelt(variants: list[tuple[str, str]], where: str, noun: str, owner: str = "the log") -> InputError:
    """The error that shows the first of the `variants`: a `noun`'s id in `where`, and as its `owner` spells it."""
    given, known = variants[0]
    more = f" The same holds for {len(variants) - 1:,} more of its ids." if len(variants) > 1 else ""
    return InputError(
        f"{where} has the {noun} {given!r}, which {owner} has only as {known!r}.{more} "
        f"Spell ids as {owner} does: a spreadsheet drops leading zeros unless the column is text."
    )
