"""Checks the arguments of `attention` against each other, and finds their variant."""

import functools
import math
import numbers

import torch
from torch import Tensor

from attnc import kernels
from attnc._attention import lists
from attnc._attention.checked import (
    COUNTED,
    Counted,
    Limit,
    check_contents,
    check_limits,
)
from attnc._attention.mods import bind_mod
from attnc._attention.variant import Extra, KeyList, Layout, Memory, Variant
from attnc._ir.region import Region
from attnc._ir.types import BYTES, FP8, PLAN_COLUMNS, REALS
from attnc._launch.operands import (
    AS_F32,
    INTEGERS,
    Operands,
    Shape,
    dense_copy,
    has_unit_stride,
    is_aligned,
    refuse,
    refuse_type,
)
from attnc._launch.records import bind_records, require_whole_rows
from attnc.records import Record

_BOOL = (torch.bool,)


def count_padding(size: int) -> int:
    """The columns that a head lacks to a size that kernels take."""
    return -size % 8


def is_head_size(size: int) -> bool:
    """Whether attention can be compiled for heads of this size."""
    return 0 < size <= 576 and count_padding(size) == 0


def result_type(q: Tensor, k: Tensor) -> torch.dtype:
    if q.dtype not in FP8:
        return q.dtype
    return torch.float16 if k.dtype == torch.float16 else torch.bfloat16


class Binder:
    """Each step reads what those before it found."""

    def __init__(self, operands: Operands) -> None:
        self.operands, self.has = operands, operands.has
        self.on_gpu = kernels.target_for(operands.device) != "cpu"
        self.features: set[str] = set()
        self.dtypes: dict[str, torch.dtype] = {}
        self.limits: list[Limit] = []

        self.q = operands.check("q", (*REALS, *FP8))
        if self.q.ndim not in (3, 4):
            expected = "[tokens, heads, size] or [sequences, tokens, heads, size]"
            refuse("q", expected, f"shape {list(self.q.shape)}")
        self.heads, self.head_size = self.q.shape[-2:]
        self.keys: int | None = None
        """Of every sequence, if the shapes say that."""
        lists.check_arguments(operands)
        self.layout, self.sequences = self.bind_layout()
        self.is_paged = self.layout in ("paged", "csr", "pooled")

    def bind(self) -> Variant:
        operands = self.operands
        is_decode = self.bind_queries()
        k = operands.check("k")
        lead = 1 if self.layout == "ragged" else 2
        if k.ndim < lead + 2:
            refuse("k", f"{lead + 2} dimensions for {self.layout} keys", f"shape {list(k.shape)}")
        self.slots = list(k.shape[: lead + 1])
        self.kv_heads = self.slots[-1]
        out_dtype = self.bind_out_dtype(k)
        keys = self.bind_keys("k", "record", out_dtype)
        if self.has("v_head_size"):
            operands.forbid("with 'v_head_size'", "v", "v_record", "v_scale", "v_token_scales")
            values: Memory | int = operands.integer("v_head_size", 1, self.head_size)
            if self.q.dtype == torch.float32:
                refuse("v_head_size", "None, as MLA takes no float32 queries", values)
        else:
            operands.forbid("without 'v_head_size'", "extra_k")
            values = self.bind_values(out_dtype)
            if values.dtype != keys.dtype:
                refuse("v", f"elements of type {keys.dtype}, like 'k'", values.dtype)
        self.v_head_size = values if isinstance(values, int) else values.head_size
        self.check_head_sizes(isinstance(values, int))

        self.bind_heads()
        page = self.slots[1] if self.is_paged else None
        key_list = self.bind_list("slots" if self.has("slots") else "indices", "counts")
        extra = self.bind_extra(keys, out_dtype)
        self.bind_prefixes()
        self.bind_positions(is_decode)
        self.bind_masks()
        self.bind_scores()
        score_mod, mask_mod = self.bind_mod("score"), self.bind_mod("mask")
        self.bind_limits()
        partition_size = self.bind_results(out_dtype)
        if operands.values["invariant"]:
            self.features.add("invariant")
        return Variant(
            is_decode=is_decode,
            heads=self.heads,
            kv_heads=self.kv_heads,
            dtype=self.q.dtype,
            out_dtype=out_dtype,
            layout=self.layout,
            page=page,
            keys=keys,
            values=values,
            features=frozenset(self.features),
            dtypes=tuple(sorted(self.dtypes.items())),
            partition_size=partition_size,
            score_mod=score_mod,
            mask_mod=mask_mod,
            has_limits=bool(self.limits),
            key_list=key_list,
            extra=extra,
        )

    def given(self, name: str) -> bool:
        """Whether an optional argument is present, which makes it a feature."""
        if self.has(name):
            self.features.add(name)
        return self.has(name)

    def count_starts(self, name: str) -> int:
        starts = self.operands.dense(name, INTEGERS, [None])
        if len(starts) == 0:
            refuse(name, "one entry more than there are sequences", "none")
        return len(starts) - 1

    def bind_layout(self) -> tuple[Layout, int]:
        operands = self.operands
        if self.has("slots"):
            return "pooled", self.q.shape[:-2].numel()
        if self.has("page_table"):
            operands.forbid("with 'page_table'", "k_starts", "rows", "left_padding")
            if not self.has("page_starts"):
                operands.forbid("without 'page_starts'", "last_page")
                sequences = len(operands.dense("page_table", INTEGERS, [None, None]))
                operands.dense("lengths", INTEGERS, [sequences])
                return "paged", sequences
            sequences = self.count_starts("page_starts")
            operands.dense("page_table", INTEGERS, [None])
            if self.given("last_page"):
                operands.forbid("with 'last_page'", "lengths")
            operands.dense(
                "last_page" if self.has("last_page") else "lengths", INTEGERS, [sequences]
            )
            return "csr", sequences

        operands.forbid("without 'page_table'", "page_starts", "last_page")
        if self.has("k_starts"):
            operands.forbid("with 'k_starts'", "lengths", "rows", "left_padding")
            return "ragged", self.count_starts("k_starts")

        if (k := operands.check("k")).ndim != 4:
            expected = "[sequences, tokens, heads, size] without 'page_table' or 'k_starts'"
            refuse("k", expected, f"shape {list(k.shape)}")
        sequences, capacity, device = len(k), k.shape[1], k.device
        if self.given("rows"):
            sequences = len(operands.dense("rows", INTEGERS, [None]))
        if not self.has("lengths"):
            self.keys = None if self.has("left_padding") else capacity
            operands.convert(
                "lengths",
                lambda _: torch.full((sequences,), capacity, dtype=torch.int32, device=device),
            )
        operands.dense("lengths", INTEGERS, [sequences])
        if self.given("left_padding"):
            operands.dense("left_padding", INTEGERS, [sequences])
        return "batched", sequences

    def bind_queries(self) -> bool:
        """Returns whether the call is a decode: by its shape, each sequence has one query."""
        operands, sequences, device = self.operands, self.sequences, self.q.device
        is_batched = self.q.ndim == 4
        self.queries: int | None = None
        if is_batched:
            operands.forbid("if 'q' has 4 dimensions", "q_starts")
        if self.layout == "pooled":
            operands.forbid("with 'slots'", "max_queries")
            longest = self.queries = 1
        elif self.has("q_starts"):
            operands.dense("q_starts", INTEGERS, [sequences + 1])
            has_bound = self.has("max_queries")
            longest = operands.integer("max_queries", -(2**63), 2**63) if has_bound else len(self.q)
        else:
            operands.forbid("without 'q_starts'", "max_queries")
            if len(self.q) != sequences:
                expected = f"{sequences} sequences, like the keys, or else 'q_starts'"
                refuse("q", expected, f"shape {list(self.q.shape)}")
            longest = self.queries = self.q.shape[1] if is_batched else 1
            if longest != 1:
                operands.convert("q_starts", lambda _: even_starts(sequences, longest, device))
        operands.constants["max_queries"] = max(0, min(longest, 2**30))
        operands.token_rows("q", batched=is_batched, heads=True, written=False)
        return self.queries == 1

    def bind_out_dtype(self, k: Tensor) -> torch.dtype:
        if self.q.dtype in FP8 and self.has("out"):
            return self.operands.check("out", (torch.float16, torch.bfloat16)).dtype
        return result_type(self.q, k)

    def bind_keys(self, name: str, record_name: str, wide: torch.dtype) -> Memory:
        operands = self.operands
        if self.is_paged and self.slots[1] == 0:
            refuse(name, "pages of at least one token", f"shape {list(operands.check(name).shape)}")
        if not self.has(record_name):
            return self.bind_memory(name, wide, self.head_size)
        record = Record.from_key(operands.values[record_name])
        if record.columns != self.head_size:
            refuse(record_name, f"{self.head_size} columns, like 'q'", record.columns)
        return self.bind_records(name, record, wide)

    def bind_values(self, wide: torch.dtype) -> Memory:
        given = self.operands.values
        if not self.has("record"):
            self.operands.forbid("without 'record'", "v_record")
            return self.bind_memory("v", wide, None)
        return self.bind_records("v", Record.from_key(given["v_record"] or given["record"]), wide)

    def bind_records(self, name: str, record: Record, wide: torch.dtype) -> Memory:
        operands, scale = self.operands, f"{name}_scale"
        if wide == torch.float32:
            refuse("q", "elements of 16 bits or 8, beside records", wide)
        if record.tail and self.layout == "batched":
            require_whole_rows(name, operands.check(name))
        bind_records(operands, name, record, self.slots)
        if name != "extra_k":
            operands.forbid("with 'record'", f"{name}_token_scales")
            if self.has(scale):
                operands.factors(scale, [self.sequences, self.kv_heads])
                return Memory(wide, record.columns, scales="scale", record=record)
        return Memory(wide, record.columns, record=record)

    def bind_list(self, name: str, counts: str) -> KeyList | None:
        if not self.has(name):
            return None
        return lists.bind_list(self.operands, name, counts, list(self.q.shape[:-2]), self.kv_heads)

    def bind_extra(self, first: Memory, wide: torch.dtype) -> Extra | None:
        if not self.has("extra_k"):
            return None
        operands = self.operands
        pool = operands.check("extra_k", (), [None, None, self.kv_heads, None])
        operands.forbid("with 'extra_k'", "k_scale", "k_token_scales")
        self.slots = list(pool.shape[:3])
        keys = self.bind_keys("extra_k", "extra_record", wide)
        if keys.dtype != first.dtype:
            refuse("extra_k", f"records, or elements of type {first.dtype}", keys.dtype)
        operands.check("extra_slots")
        key_list = self.bind_list("extra_slots", "extra_counts")
        return Extra(pool.shape[1], keys, key_list) if key_list else None

    def bind_memory(self, name: str, wide: torch.dtype, head_size: int | None) -> Memory:
        operands, is_paged = self.operands, self.is_paged
        tensor = operands.check(name, (wide, *BYTES))
        columns = 0
        if is_paged and tensor.ndim == 5:
            runs, columns = operands.check(name, (), [*self.slots, None, None]).shape[-2:]
            if head_size not in (None, runs * columns):
                refuse(name, f"heads of size {head_size}, like 'q'", f"{runs} x {columns}")
            head_size = runs * columns
        else:
            head_size = operands.check(name, (), [*self.slots, head_size]).shape[-1]

        transposed = False
        if not has_unit_stride(tensor):
            transposed = is_paged and not columns and tensor.stride(1) == 1
            if not transposed:
                tensor = operands.convert(name, dense_copy)
        unaligned = self.on_gpu and not is_aligned(tensor, 1 if transposed else -1)

        memory = (tensor.dtype, head_size, columns, transposed, unaligned)
        if name == "extra_k":
            return Memory(*memory)
        scale, token_scales = f"{name}_scale", f"{name}_token_scales"
        if tensor.dtype not in BYTES:
            operands.forbid(f"as '{name}' is not of an 8-bit type", scale, token_scales)
        if self.has(token_scales):
            operands.forbid(f"with '{token_scales}'", scale)
            operands.cast(token_scales, AS_F32, self.slots)
            return Memory(*memory, "token_scales")
        if self.has(scale):
            operands.factors(scale, [self.sequences, self.kv_heads])
            return Memory(*memory, "scale")
        return Memory(*memory)

    def check_head_sizes(self, is_slice: bool) -> None:
        v_name = "v_head_size" if is_slice else "v"
        for name, size in (("q", self.head_size), (v_name, self.v_head_size)):
            if not is_head_size(size):
                expected = "a head size that is a multiple of 8 up to 576"
                refuse(name, expected, size)

    def bind_heads(self) -> None:
        if self.heads == 0 or self.kv_heads == 0:
            refuse("k" if self.heads else "q", "at least one head", "none")
        if self.given("kv_head_map"):
            self.operands.dense("kv_head_map", INTEGERS, [self.heads])
        elif self.heads % self.kv_heads:
            refuse("q", f"a multiple of the {self.kv_heads} heads of 'k'", f"{self.heads} heads")
        if self.given("sinks"):
            self.operands.dense("sinks", AS_F32, [self.heads])

    def bind_prefixes(self) -> None:
        if self.layout != "paged" or self.has("indices"):
            self.operands.forbid("unless all keys come through a 2-D 'page_table'", "prefixes")
        elif self.given("prefixes"):
            check_plan(self.operands, "prefixes", self.sequences)

    def bind_positions(self, is_decode: bool) -> None:
        """Calls that mean the same get the same kernel."""
        operands = self.operands
        left, right = (self.bind_bound(name) for name in ("left", "right"))
        if not isinstance(operands.values["causal"], numbers.Integral):
            refuse_type("causal", "a bool or a tensor", operands.values["causal"])
        if operands.values["causal"]:
            right = 0
        # A lone query comes last, so no key lies to its right.
        if is_decode:
            right = -1
        if right == 0:
            self.features.add("causal")
        if left >= 0 or right > 0:
            self.features.add("window")
            operands.constants |= {"left": left, "right": right}
        if self.given("causal_each"):
            # Errors must name the argument as the caller does.
            operands.values["causal"] = operands.values["causal_each"]
            operands.check("causal", (torch.bool, *INTEGERS), [self.sequences])
            self.bind_buffer("causal_each", (), [self.sequences])
        if self.given("chunk"):
            operands.constants["chunk"] = min(operands.integer("chunk", 1, 2**63), 2**30)

    def bind_bound(self, name: str) -> int:
        """One side of the window, under whose name errors are reported."""
        self.operands.values["window"] = self.operands.values[name]
        return max(-1, min(self.operands.integer("window", -(2**63), 2**63), 2**31 - 1))

    def bind_buffer(
        self, name: str, dtypes: tuple[torch.dtype, ...], shape: Shape, *reach: int
    ) -> None:
        self.dtypes[name] = self.operands.broadcast(name, dtypes, shape, reach)

    def bind_masks(self) -> None:
        operands, sequences, queries = self.operands, self.sequences, self.queries
        rows = len(self.q)
        for name, dtypes in (("mask", _BOOL), ("bias", REALS)):
            if self.given(name):
                shape = [sequences, self.heads, queries, self.keys]
                self.bind_buffer(name, dtypes, shape, rows, 2**30)
                self.limit_by_extents(name, "queries", "keys")
        for name, dtypes in (("tree_mask", _BOOL), ("tree_bias", REALS)):
            if self.given(name):
                self.bind_buffer(name, dtypes, [sequences, queries, queries], rows, rows)
                self.limit_by_extents(name, "queries", "queries")
        if self.given("bit_mask"):
            bits = operands.check("bit_mask", (torch.uint8,), [None])
            self.dtypes["bit_mask"], operands.constants["bit_mask_size"] = bits.dtype, len(bits)
            operands.as_bytes("bit_mask")
            operands.dense("bit_mask_starts", INTEGERS, [sequences + 1])
        else:
            operands.forbid("without 'bit_mask'", "bit_mask_starts")
        if self.given("block_mask"):
            self.bind_block_mask()
        # Heads that are known to have the same mask share their lists of tiles.
        for name in filter(self.has, ("mask", "block_mask")):
            if self.heads > 1 and operands.values[name].stride(1) != 0:
                self.features.add(f"{name}_per_head")

    def limit_by_extents(self, name: str, *counted: Counted) -> None:
        extents = self.operands.values[name].shape[-len(counted) :]
        self.limits += [Limit(name, *pair) for pair in zip(counted, extents, strict=True)]

    def bind_block_mask(self) -> None:
        operands = self.operands
        self.bind_buffer("block_mask", _BOOL, [self.sequences, self.heads, None, None])
        # Its rows go by the queries' positions, which are those of keys.
        for dim, name in ((-2, "block_rows"), (-1, "block_columns")):
            operands.values["block_size"] = operands.values[name]
            size = operands.constants[name] = operands.integer("block_size", 1)
            most = operands.values["block_mask"].shape[dim] * size
            self.limits.append(Limit("block_mask", "keys", most, name.replace("_", " ")))
        self.limits.append(Limit("block_mask", "early_queries", 0, "block rows"))

    def bind_mod(self, kind: str) -> Region | None:
        region, argument = bind_mod(self.operands, kind), f"{kind}_mod"
        for name, dim, place in region.direct_indices if region else ():
            shape = list(self.operands.values[name].shape)
            holder = f"dimension {dim} of its captured tensor of shape {shape} to have entries"
            if place in ("qpos", "kpos"):
                self.limits.append(Limit(argument, "keys", shape[dim], holder))
            if place == "query":
                self.limits.append(Limit(argument, "queries", shape[dim], holder))
            if place == "qpos":
                self.limits.append(Limit(argument, "early_queries", shape[dim], holder))
            counts = {"seq": (self.sequences, "sequences"), "head": (self.heads, "heads")}
            if place in counts and shape[dim] < counts[place][0]:
                refuse(argument, "{} for {} {}".format(holder, *counts[place]), shape[dim])
        return region

    def bind_limits(self) -> None:
        """What the shapes do not show is left to the checks of contents, and to the kernel."""
        if "causal" in self.features:
            # Early queries see no key, whatever a mask says of them.
            self.limits = [limit for limit in self.limits if limit.counted != "early_queries"]
        if self.sequences:
            check_limits(self.limits, self.queries, self.keys)
        self.operands.check_contents = functools.partial(check_contents, self.limits)
        for counted in COUNTED if self.limits else ():
            bounds = [limit.most for limit in self.limits if limit.counted == counted]
            self.operands.constants[f"most_{counted}"] = min([2**30, *bounds])

    def bind_real(self, name: str) -> float:
        value = self.operands.values[name]
        if not isinstance(value, numbers.Real):
            refuse_type(name, "a float", value)
        if not math.isfinite(value):
            refuse(name, "a finite number", value)
        self.operands.constants[name] = float(value)
        return float(value)

    def bind_scores(self) -> None:
        if self.has("scale"):
            self.bind_real("scale")
        else:
            self.operands.constants["scale"] = self.head_size**-0.5
        if self.has("softcap") and (cap := self.bind_real("softcap")):
            if cap < 0:
                refuse("softcap", "a positive number, or 0 for none", cap)
            self.features.add("softcap")
        for name, heads in (("q_scale", self.kv_heads), ("alibi_slopes", self.heads)):
            if self.given(name):
                self.operands.factors(name, [self.sequences, heads])

    def bind_results(self, dtype: torch.dtype) -> int | None:
        """Returns the size of a partition, if the caller wants their results."""
        operands, rows = self.operands, list(self.q.shape[:-1])

        def bind(name: str, dtypes: tuple[torch.dtype, ...], *rest: int | None) -> Tensor:
            tensor = operands.check(name, dtypes, [*rows, *rest])
            is_heads = name in ("out", "partial_out")
            operands.token_rows(name, batched=len(rows) == 3, heads=is_heads, written=True)
            return tensor

        if not self.has("out"):
            shape = (*rows, self.v_head_size)
            make = functools.partial(torch.empty, shape, dtype=dtype, device=operands.device)
            # A replay makes it faster itself.
            operands.convert("out", lambda out: make() if out is None else out)
        bind("out", (dtype,), self.v_head_size)
        for name in filter(self.given, ("lse", "key_lse", "key_max")):
            bind(name, (torch.float32,))
        if not self.given("partial_out"):
            operands.forbid("without 'partial_out'", "partial_max", "partial_sum")
            return None
        operands.forbid("with 'partial_out'", "key_lse", "key_max")
        parts = bind("partial_out", (dtype, torch.float32), None, self.v_head_size)
        if parts.shape[-2] == 0:
            refuse("partial_out", "at least one partition", f"shape {list(parts.shape)}")
        self.dtypes["partial_out"] = parts.dtype
        for name in ("partial_max", "partial_sum"):
            bind(name, (torch.float32,), parts.shape[-2])
        return operands.integer("partition_size", 1)


def check_plan(operands: Operands, name: str, sequences: int) -> None:
    plan = operands.check(name, (torch.int32,), [sequences, PLAN_COLUMNS])
    if not plan.is_contiguous():
        refuse(name, "a contiguous tensor", f"strides {plan.stride()}")


def even_starts(sequences: int, queries: int, device: torch.device) -> Tensor:
    if queries == 0:
        return torch.zeros(sequences + 1, dtype=torch.int32, device=device)
    return torch.arange(0, sequences * queries + 1, queries, dtype=torch.int32, device=device)
