"""Tells vLLM the parts of an NVFP4 page, so that it can size, and transfer, each."""

# vLLM is not installed where types are checked.
# mypy: allow-subclassing-any

from dataclasses import dataclass, fields
from typing import Any

from vllm.v1.kv_cache_interface import AttentionSpec, MultiComponentSpec

from attnc._launch.operands import refuse
from attnc.vllm._nvfp4 import NAME, get_record


def _copy_fields(spec: AttentionSpec, kind: Any, **changes: object) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in fields(kind) if field.init} | changes


@dataclass(frozen=True, kw_only=True)
class Nvfp4Spec(AttentionSpec, MultiComponentSpec):
    slice_for_tp_transfer = MultiComponentSpec.slice_for_tp_transfer

    @classmethod
    def of(cls, spec: AttentionSpec) -> "Nvfp4Spec":
        if spec.head_size_v != spec.head_size:
            refuse("head_size_v", f"the keys' {spec.head_size} in {NAME}", spec.head_size_v)
        slots, size = 2 * spec.num_kv_heads, get_record(spec.head_size).size
        return cls(**_copy_fields(spec, spec, num_head_slots=slots, state_content_bytes=size))

    @property
    def components(self) -> dict[str, AttentionSpec]:
        """By the names that vLLM's own backend gives them."""
        record = get_record(self.head_size)
        sizes = {"data": record.size - record.tail, "scale": record.tail}
        plain = _copy_fields(self, AttentionSpec, num_head_slots=None, page_size_padded=None)
        return {
            f"{side}_{part}": AttentionSpec(**plain | {"state_content_bytes": size})
            for side in "kv"
            for part, size in sizes.items()
        }
