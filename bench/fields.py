"""What each field of a row in a workloads file may hold."""

import itertools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

from harness.program import BLOCKS, DTYPES, Layout, Scales, View
from harness.regions import MASKS, SCORES


class Kind(NamedTuple):
    description: str
    holds: Callable[[Any], bool]

    def or_null(self) -> "Kind":
        return Kind(f"{self.description}, or null", lambda v: v is None or self.holds(v))


def _whole(least: int) -> Kind:
    return Kind(f"a whole number from {least} on", lambda v: type(v) is int and least <= v < 2**31)


def _one_of(*choices: object) -> Kind:
    return Kind(f"one of {', '.join(map(json.dumps, choices))}", lambda v: v in choices)


def _is_run(run: object) -> bool:
    if not isinstance(run, list) or len(run) != 3:
        return False
    return all(_whole(least).holds(n) for least, n in zip((1, 1, 0), run, strict=True))


_TEXT = Kind("a string", lambda v: isinstance(v, str))
_FLAG = Kind("true or false", lambda v: isinstance(v, bool))
_NUMBER = Kind("a number from 0 on", lambda v: type(v) in (int, float) and 0 <= v < math.inf)
_SIZE = _whole(1)

ROW = {
    "name": _TEXT,
    "group": _TEXT,
    "q_heads": _SIZE,
    "kv_heads": _SIZE,
    "head_size": _SIZE,
    "page_size": _SIZE.or_null(),
    "causal": _FLAG,
    "seqs": Kind(
        "a list of [count, queries, keys], with count and queries from 1 on",
        lambda v: isinstance(v, list) and len(v) > 0 and all(map(_is_run, v)),
    ),
    "v_head_size": _SIZE.or_null(),
    "window_left": _whole(-1),
    "score_std": _NUMBER,
    "real_scores": _FLAG,
    "max_keys": _SIZE.or_null(),
    "as_prefill": _FLAG,
    "apart": _FLAG,
    "features": Kind("an object", lambda v: isinstance(v, dict)),
    "baseline": _TEXT,
    "max_ratio": _NUMBER.or_null(),
    "max_extra_us": _NUMBER.or_null(),
}

# The fields of a `Program` that the rest of a row does not decide.
FEATURES = {
    "dtype": _one_of(*DTYPES),
    "kv_dtype": _one_of(*DTYPES).or_null(),
    "blocks": _one_of(*BLOCKS).or_null(),
    "out_dtype": _one_of(*DTYPES).or_null(),
    "scales": _one_of(*get_args(Scales)).or_null(),
    "view": _one_of(*get_args(View)),
    "layouts": _one_of(*map(list, itertools.product(get_args(Layout), repeat=2))),
    "score": _one_of(*SCORES).or_null(),
    "mask": _one_of(*MASKS).or_null(),
    "schedule": _TEXT.or_null(),
    **dict.fromkeys(
        ("kv_slice", "unaligned", "sinks", "head_map", "invariant", "longest", "lse"), _FLAG
    ),
}


def check_fields(given: Mapping[str, object], kinds: Mapping[str, Kind]) -> None:
    """Raises ValueError for the first field that is unknown, or holds something else."""
    for name, value in given.items():
        if name not in kinds:
            raise ValueError(f"unknown field '{name}'; the fields are {', '.join(kinds)}")
        if not kinds[name].holds(value):
            raise ValueError(f"'{name}' takes {kinds[name].description}, not {json.dumps(value)}")
