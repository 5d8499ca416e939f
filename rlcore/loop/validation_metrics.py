"""Scores of a model on labelled data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor


class Metric(ABC):
    """Subclass it, write `score`, and say which way is better."""

    name: str
    higher_is_better: bool

    @abstractmethod
    def score(self, output: Tensor, label: Tensor) -> float:
        """The mean over one batch."""

    def reduce(self, scores: Sequence[float], counts: Sequence[int]) -> float:
        """The score of all the batches together, which had these numbers of rows."""
        if not sum(counts):
            raise ValueError("there is no data to score")
        return math.fsum(s * n for s, n in zip(scores, counts, strict=True) if n) / sum(counts)

    def better(self, result: float, other: float | None) -> bool:
        """Whether `result` beats another result, a threshold or None. NaN beats nothing."""
        if math.isnan(result) or other is None or math.isnan(other):
            return not math.isnan(result)
        return result > other if self.higher_is_better else result < other


class Accuracy(Metric):
    """The share of labels matched. The output is labels, or a score per class on one more axis."""

    name, higher_is_better = "accuracy", True

    def score(self, output: Tensor, label: Tensor) -> float:
        has_classes = output.dim() == label.dim() + 1 and output.is_floating_point()
        predicted = output.argmax(-1) if has_classes else output
        return float((predicted == _alike(label, predicted)).double().mean())


class MeanSquaredError(Metric):
    name, higher_is_better = "mean_squared_error", False

    def score(self, output: Tensor, label: Tensor) -> float:
        return float((output.double() - _alike(label, output)).square().mean())


def _alike(label: Tensor, output: Tensor) -> Tensor:
    """Broadcasting [B] against [B, 1] would compare every output with every label."""
    if label.shape != output.shape:
        raise ValueError(
            f"the labels have shape {tuple(label.shape)}, but the outputs {tuple(output.shape)}"
        )
    return label
