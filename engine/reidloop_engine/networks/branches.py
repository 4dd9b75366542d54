"""How an embedding's columns divide into parts that each have losses of their own."""

from typing import NamedTuple


class Branch(NamedTuple):
    columns: slice
    weight: float = 1.0  # of its losses, in the sum over branches
    metric_weight: float = 1.0  # of its metric loss, beside its cross-entropy
    dex_share: float = 1.0  # of the recipe's strength; 0 leaves the branch plain
