"""Each built-in signal, with as much of it switched on as possible."""

from shops import quick

from nextpick import NextpickError

SETTINGS = {
    "activity": {"event_times": True},
    "aftermath": {"marks": 8},
    "cart": {},
    "categories": {"take": 4},
    "changes": {"take": 4},
    "covisit": {
        "defaults": {"take": 4, "retrieve": ["recent"], "features": ["last", "count", "distinct", "rare", "visit"]},
        "patterns": {
            "plain": {"normalize": "cosine"},
            "next": {"direction": "forward", "distance": 2, "half_life": 2, "normalize": "sum"},
            "hop": {"hops": 2, "once": True, "recency": 1, "normalize": "max"},
        },
    },
    "ease": {"take": 4, "pool": 30, "half_life": 8, "target_half_life": 2},
    "embeddings": {"take": 4, "leaf": 16},
    "factors": {"width": 4},
    "habits": {},
    "history": {},
    "holdings": {"products": 3},
    "peers": {"candidates": 12, "top": 15},
    "popularity": {"windows": ["7d"], "last_item": True},
    "running": {"steps": 4},
    "similar-users": {"take": 4, "half_life": 4, "retrieve": ["recent"]},
    "slist": {"take": 4, "pool": 30},
    "tallies": {"windows": [2, 5]},
    "text": {"take": 4},
    "towers": {
        **{"take": 4, "take_past": 2, "take_unsold": 1, "width": 8, "examples": 24, "epochs": 1, "negatives": 16},
        "least_batch": 1,
        "content": {"tf_idf_width": 4, "category_width": 2},
        "ranking": {"negatives": 8, "epochs": 1},
    },
    "transformer": {
        "take": 4,
        "width": 8,
        "examples": 64,
        "epochs": 1,
        "negatives": 16,
        "content": {"tf_idf_width": 4},
    },
    "visits": {},
    "word2vec": {"take": 4, "width": 4, "epochs": 1, "top": 5},
}


def installed(kind):
    try:
        recipe_of(kind).signals[kind].check()
    except NextpickError:
        return False
    return True


def recipe_of(*kinds, **sections):
    return quick(signals={kind: {"kind": kind, **SETTINGS[kind]} for kind in kinds}, **sections)
