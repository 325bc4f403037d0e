"""From a model's numbers to probabilities."""

import math
from collections.abc import Sequence


def sigmoid(logit: float) -> float:
    # Only a negative exponent cannot overflow.
    small = math.exp(-abs(logit))
    return (1 if logit >= 0 else small) / (1 + small)


def softmax(logits: Sequence[float], temperature: float = 1) -> list[float]:
    highest = max(logits)
    weights = [math.exp((logit - highest) / temperature) for logit in logits]
    total = sum(weights)
    return [weight / total for weight in weights]
