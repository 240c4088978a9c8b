"""A `score_mod` or a `mask_mod`, as the ops of a region."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from attnc._ir.scalar import Body, Scalar

Place = Literal["seq", "head", "qpos", "kpos"]
Counter = Place | Literal["query"]
"""A 'query' counts from its sequence's first."""


class DirectIndex(NamedTuple):
    """Dimension `dim` of the argument `tensor` is indexed by `place` itself."""

    tensor: str
    dim: int
    place: Counter


@dataclass(frozen=True)
class Region:
    body: str
    result: str
    type: str
    arguments: tuple[tuple[str, str], ...]
    """The name and type of each argument of the function that it reads."""
    direct_indices: tuple[DirectIndex, ...]

    def inline(self, body: Body, score: Scalar | None = None) -> Scalar:
        """Appends the ops to `body`."""
        body.arguments.update(self.arguments)
        ops, result = (
            text if score is None else re.sub(r"%s\b", score.name, text)
            for text in (self.body, self.result)
        )
        body.lines += ops.splitlines()
        return Scalar(body, result, self.type)
