"""The chance that a query has a true item at all: that the customer comes, or that the session orders anything.

Rankers learn which items are taken by those who take any. This is the other factor of a score. It reads the user alone,
so it can learn from all who stayed away, and from a fold whose signals were never fitted.
"""

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.model.feature_layout import FeatureLayout
from nextpick.signals import Signal
from nextpick.signals.activity import Activity
from nextpick.signals.declarations import named_feature_groups
from nextpick.signals.visits import Visits

SIGNALS: dict[str, Signal] = {"activity": Activity(), "visits": Visits()}  # they learn nothing, and have no state


def propensity_layout(blank: Queries, wanted: frozenset[str] | None = None) -> FeatureLayout:
    """The `wanted` features, or all, of queries like the `blank` one."""
    groups = [group for name, signal in SIGNALS.items() for group in named_feature_groups(name, signal, {}, blank)]
    return FeatureLayout.of([], groups, wanted)


def propensity_rows(layout: FeatureLayout, queries: Queries) -> Candidates:
    """One row for each of the `queries`, with the features of a `propensity_layout`."""
    one_each = Candidates(np.arange(len(queries) + 1), np.zeros(len(queries), np.int32))
    return layout.filled(queries, one_each, {})
