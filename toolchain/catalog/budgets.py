"""What a file may lose where the recipe states no accuracy gate, by how its answers are read."""

from typing import Literal

# Of a model's first output. A few scores without labels may be classes or any other numbers.
Reading = Literal[
    "classes", "classes or values", "detections", "embedding", "frames", "tokens", "values"
]

BUDGETS = {
    "max_regret": 0.5,
    "min_agreement": 90.0,
    "min_cosine": 0.99,
    "max_kl": 0.2,
    "min_sqnr_db": 20.0,
}
GATES_OF: dict[Reading, tuple[str, ...]] = {
    "classes": ("max_regret",),
    "classes or values": ("max_regret", "min_sqnr_db"),
    "detections": ("min_agreement",),
    "embedding": ("min_cosine",),
    "frames": ("max_kl",),
    "tokens": ("max_kl",),
    "values": ("min_sqnr_db",),
}
LEAST_SQNR_DB = 6.0  # the floor, which holds whatever the budget is
FEWEST_DETECTIONS = 10  # that float is sure of; with fewer, a detector is held to its values


def regret_for(points: float) -> float:
    """That goes with a drop of so many points in top-1."""
    return points * BUDGETS["max_regret"]


def agreement_for(points: float) -> float:
    """That goes with a drop of so many points in mAP."""
    return max(0.0, 100 - points * (100 - BUDGETS["min_agreement"]))
