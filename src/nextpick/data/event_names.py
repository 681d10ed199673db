"""What the name of an event, or of an order's status, says about buying."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache


class Meaning(Enum):
    """What a row says happened."""

    VIEW = auto()
    CART = auto()  # or any other step on the way that is not buying
    CHECKOUT = auto()  # buying, unless the log has a surer word for that
    BUYING = auto()
    DOUBTFUL = auto()  # it speaks of buying, among words that may change the sense
    FAILED = auto()  # an order that never went through
    UNDONE = auto()  # it takes back an earlier purchase
    UNKNOWN = auto()


_UNDONE = re.compile(
    r"\b(refund(s|ed)?|return(s|ed)?|cancel+(s|ed|ations?)?|void(ed)?|charged? ?backs?|revers(al|ed)|restocked|rma"
    r"|credit (note|memo)|^credit$|dislike[sd]?|thumbs? down|down ?vote[sd]?|not interested"
    r"|storn(o|iert)|retoure?|erstattet|annul[eé]e?|annullat[oa]|rimborsat[oa]|geannuleerd"
    r"|abgebrochen|rembours[eé]e?|cancelad[oa]|devuelto|reembols(o|ado))\b"
)
_FAILED = re.compile(
    r"\b(fail(s|ed|ure)?|unpaid|not (paid|purchased|bought|completed)|no (purchase|sale|order)|declined|denied"
    r"|rejected|abandon(ed)?|expired|error|fraud(ulent)?|time ?out|unliked?"
    r"|unsuccessful|incomplete|draft|trash|deleted|fehlgeschlagen)\b"
)
_NOT_WHOLLY = re.compile(r"\b(partial(ly)?|partly|not|no|non|never)\b")
_NOT_CARRIED_OUT = re.compile(r"^\W*(request )?(rejected|denied|declined|failed|expired|window|requested|pending)\b")
_WENT_THROUGH = re.compile(r"^(complete|paid|deliver|ship|success|fulfil)")
_VIEW = re.compile(r"\b((page ?)?view(s|ed)?|click(s|ed)?|impressions?|pv|brows(e|ed)|visit(s|ed)?|search|detail)\b")
_CART = re.compile(
    r"\b(carts?|addtocart|basket|bag|wish ?list|fav(ou?rite)?s?|begin|start(ed)?|initiated?|attempt(ed)?|add"
    r"|pending|step|progress|intent|shipped|delivered|fulfilled|updated)\b"
)
_SENT = re.compile(r"\b(shipped|delivered|fulfilled)\b")
_FREE = re.compile(r"\b(like|share|save|rate|rating|review|comment|follow)(s|d|ed)?\b")
_BUYING = re.compile(r"((pre|re)?order|purchase|buy|transaction|sale|payment)(s|d|ed)?|bought|sold|paid")
_BESIDE_BUYING = re.compile(
    r"complete[d]?|placed?|success(ful)?|succeeded|confirm(ed)?|created|made|finished|received|new|first|repeat"
    r"|product|item|online|offline|in|store|instore|web|app|mobile|pos|ecommerce|event|checkout"
)


@lru_cache(1024)
def meaning_of(name: str) -> Meaning:
    """What an event's `name` says, by whole words, whether spelt order_failed, orderFailed or Order Failed."""
    words = _words(name)
    text = " ".join(words)
    on_the_way = _VIEW.search(text) or _CART.search(text)
    if _UNDONE.search(text) and not on_the_way:
        return Meaning.FAILED if _NOT_WHOLLY.search(text) or "checkout" in words else Meaning.UNDONE
    if _FAILED.search(text):
        return Meaning.FAILED
    if on_the_way:
        return Meaning.VIEW if _VIEW.search(text) else Meaning.CART
    others = [word for word in words if not _BUYING.fullmatch(word)]
    plain = all(_BESIDE_BUYING.fullmatch(word) for word in others)
    if len(others) < len(words):
        return Meaning.BUYING if plain else Meaning.DOUBTFUL
    if "checkout" in words and plain:
        return Meaning.CHECKOUT if len(words) == 1 else Meaning.BUYING
    return Meaning.UNKNOWN


def status_meaning(status: str) -> Meaning:
    """UNDONE for an order that was cancelled or wholly paid back, FAILED for one that is not paid, or else BUYING."""
    text = " ".join(_words(status))
    if undone := _UNDONE.search(text):
        stands = _NOT_WHOLLY.search(text[: undone.start()]) or _NOT_CARRIED_OUT.search(text[undone.end() :])
        return Meaning.BUYING if stands or "partial" in text else Meaning.UNDONE
    return Meaning.FAILED if _FAILED.search(text) and not _WENT_THROUGH.search(text) else Meaning.BUYING


def is_negative(name: str) -> bool:
    """Whether an event of this name is no sign that the user wants the item."""
    return meaning_of(name) in (Meaning.FAILED, Meaning.UNDONE)


def buying_events(names: Sequence[str]) -> tuple[str, ...]:
    """Those of a log's events that surely mean buying."""
    for wanted in (Meaning.BUYING, Meaning.CHECKOUT):
        if found := tuple(name for name in names if meaning_of(name) is wanted):
            return found
    return ()


def paying_events(names: Sequence[str]) -> tuple[str, ...]:
    """Those of a log's events for which money may have been spent."""
    texts = {name: " ".join(_words(name)) for name in names}
    unclear = [name for name in names if meaning_of(name) in (Meaning.UNKNOWN, Meaning.DOUBTFUL)]
    sent = [name for name in names if _SENT.search(texts[name]) and not is_negative(name)]
    # One order is both shipped and delivered, and paid for once.
    return buying_events(names) or tuple(sent[:1] or (name for name in unclear if not _FREE.search(texts[name])))


def event_roles(names: Sequence[str]) -> tuple[str, ...]:
    """Each event's place in click < cart < order. `names` are commonest first, which places those that say nothing."""
    if len(names) == 1:
        return ("click",)
    unclear = [name for name in names[1:] if meaning_of(name) in (Meaning.UNKNOWN, Meaning.DOUBTFUL)]
    orders = buying_events(names) or unclear[-1:]

    def role(name: str) -> str:
        if name in orders:
            return "order"
        commonest = name == names[0] and meaning_of(name) is not Meaning.CART
        return "click" if commonest or meaning_of(name) is Meaning.VIEW else "cart"

    return tuple(map(role, names))


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())
