"""A sum tree: drawing in proportion to priorities that keep changing, in logarithmic time."""

import numpy as np


class SumTree:
    """Node i holds the sum of nodes 2i and 2i + 1. Sums are made anew, not adjusted, so no rounding piles up."""

    def __init__(self, size: int) -> None:
        self.size, self.depth = size, (size - 1).bit_length()
        self.nodes = np.zeros(2 << self.depth)

    @property
    def priorities(self) -> np.ndarray:
        return self.nodes[1 << self.depth :][: self.size]

    @property
    def total(self) -> float:
        return float(self.nodes[1])

    def set(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        nodes = indices + (1 << self.depth)
        self.nodes[nodes] = priorities
        for _ in range(self.depth):
            nodes = nodes // 2
            self.nodes[nodes] = self.nodes[2 * nodes] + self.nodes[2 * nodes + 1]

    def find(self, shares: np.ndarray) -> np.ndarray:
        """For each share in [0, 1), the leaf at which the running sum passes that share of the total."""
        nodes, rest = np.ones(len(shares), np.int64), shares * self.total
        for _ in range(self.depth):
            left = self.nodes[2 * nodes]
            goes_right = (rest >= left) & (self.nodes[2 * nodes + 1] > 0)  # rounding must not lead to an empty leaf
            nodes, rest = 2 * nodes + goes_right, rest - left * goes_right
        return nodes - (1 << self.depth)
