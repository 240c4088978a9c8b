"""Writes the `attn` program of a variant."""

from attnc._attention.regions import Regions
from attnc._attention.variant import KeyList, Memory, Variant
from attnc._ir.function import FunctionBuilder
from attnc._ir.types import ELEMENTS, INT_LIST, PLAN, buffer_type, strided
from attnc._launch.records import declare_records


class Program(FunctionBuilder):
    """Its arguments are named after those of `attention`. Only `text` writes it."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.name)
        self.variant = variant
        self.keys = "%both_views" if variant.extra else "%k_view"

    def clause(self, keyword: str, name: str, kind: str = INT_LIST) -> str:
        """Empty if the variant has no such argument."""
        return f" {keyword}({self.use(name, kind)})" if name in self.variant.features else ""

    def view_type(self, memory: Memory, head_size: int, page: int | None) -> str:
        paging = f", page = {page}" if page else ""
        heads, element = self.variant.kv_heads, ELEMENTS[memory.dtype]
        return f"!attn.kv<heads = {heads}, dim = {head_size}, {element}{paging}>"

    def memory(self, name: str, memory: Memory, lead: list[object]) -> tuple[str, str]:
        """Declares the argument `name`. Returns the clauses of its format, and its type."""
        if memory.record:
            return declare_records(self, name, memory.record, lead)
        size = memory.head_size
        head = [size // memory.columns, memory.columns] if memory.columns else [size]
        kind = buffer_type([*lead, *head], ELEMENTS[memory.dtype], 1 if memory.transposed else -1)
        self.use(name, kind)
        if memory.unaligned:
            self.unaligned.add(name)
        return "", kind

    def view(self, name: str, memory: Memory, page: int | None, key_list: KeyList | None) -> str:
        """Defines %`name`_view, and returns its type."""
        layout, heads = self.variant.layout, self.variant.kv_heads
        lead: list[object] = ["?", heads] if layout == "ragged" else ["?", page or "?", heads]
        clauses, types = self.memory(name, memory, lead)

        if layout == "pooled":
            op = f"pooled_kv %{name}"
        elif layout == "ragged":
            op = f"ragged_kv %{name} starts({self.use('k_starts')})"
        elif layout == "batched":
            op = f"batched_kv %{name} lengths({self.use('lengths')})"
            op += self.clause("rows", "rows") + self.clause("left", "left_padding")
        else:
            table = INT_LIST if layout == "csr" else buffer_type(["?", "?"], "i32")
            types += f", {table}"
            op = f"paged_kv %{name}[{self.use('page_table', table)}]"
            if layout == "csr":
                op += f" offsets({self.use('page_starts')})"
            op += self.clause("last_page", "last_page") or f" lengths({self.use('lengths')})"

        if memory.scales == "scale":
            clauses += self.typed_clause("scales", f"{name}_scale", strided("f32", 2))
        elif memory.scales:
            clauses = self.typed_clause("token_scales", f"{name}_token_scales", _floats(lead))
        result = self.view_type(memory, memory.head_size, page)
        whole = f"%{name}_all" if key_list else f"%{name}_view"
        self.lines += [f"{whole} = attn.{op}{clauses}", f"    : {types} -> {result}"]
        if key_list:
            clauses, lists = self.key_list(key_list)
            self.lines.append(
                f"%{name}_view = attn.indexed_kv {whole}{clauses} : {result}, {lists}"
            )
        return result

    def key_list(self, keys: KeyList) -> tuple[str, str]:
        """What follows the source of an `attn.indexed_kv`, and the type of its indices."""
        kind = buffer_type(["?", 1 if keys.is_shared else self.variant.kv_heads, "?"], "i32", None)
        clauses = f"[{self.use(keys.name, kind)}]"
        if keys.counts:
            clauses += f" counts({self.use(keys.counts)})"
        return f"{clauses} granule({keys.granule})" + " skip_outside" * keys.skips_outside, kind

    def views(self) -> str:
        """Defines `self.keys` and %v_view, and returns their types."""
        variant = self.variant
        keys = self.view("k", variant.keys, variant.page, variant.key_list)
        if isinstance(variant.values, Memory):
            return f"{keys}, {self.view('v', variant.values, variant.page, variant.key_list)}"
        if extra := variant.extra:
            second = self.view("extra_k", extra.keys, extra.page, extra.key_list)
            self.lines.append(
                f"{self.keys} = attn.concat_kv %k_view, %extra_k_view : {keys}, {second}"
            )
        columns = self.view_type(variant.keys, variant.values, variant.page)
        self.lines.append(f"%v_view = attn.kv_slice {self.keys} : {keys} -> {columns}")
        return f"{keys}, {columns}"

    def operands(self) -> str:
        variant = self.variant
        text = "".join(f"{word} " for word in ("invariant", "causal") if word in variant.features)
        text += "%q"
        if not variant.is_decode:
            text += f" starts({self.use('q_starts')}) longest({self.use('max_queries', 'i32')})"
        text += f", {self.keys}, %v_view scale({self.use('scale', 'f32')})"
        if "window" in variant.features:
            text += f" window({self.use('left', 'i32')}, {self.use('right', 'i32')})"
        text += self.clause("sinks", "sinks", "memref<?xf32>")
        text += self.clause("kv_heads", "kv_head_map")
        return text + self.clause("prefixes", "prefixes", PLAN)

    def text(self) -> str:
        variant, self.lines = self.variant, []
        query = buffer_type(["?", variant.heads, variant.keys.head_size], ELEMENTS[variant.dtype])
        self.use("q", query)
        inputs, operands = f"{query}, {self.views()}", self.operands()
        regions = Regions(variant, self.arguments).write()

        out = buffer_type(["?", variant.heads, variant.v_head_size], ELEMENTS[variant.out_dtype])
        results = f"into {self.use('out', out)}"
        for name in filter(variant.features.__contains__, ("lse", "key_lse", "key_max")):
            results += self.typed_clause(name, name, _floats(["?", variant.heads]))
        if not variant.partition_size:
            op = "decode" if variant.is_decode else "prefill"
            self.lines += [f"attn.{op} {operands}", f"    {results} : {inputs} -> {out}", *regions]
        else:
            shape = ["?", variant.heads, "?"]
            element = ELEMENTS[dict(variant.dtypes)["partial_out"]]
            parts = buffer_type([*shape, variant.v_head_size], element)
            buffer = self.use("partial_out", parts)
            statistics = "".join(
                self.typed_clause(kind, f"partial_{kind}", _floats(shape))
                for kind in ("max", "sum")
            )
            starts = "" if variant.is_decode else " starts(%q_starts)"
            self.lines += [
                f"attn.partial {operands} partition_size({variant.partition_size})",
                f"    into {buffer}{statistics} : {inputs} -> {parts}",
                *regions,
                f"attn.merge {buffer}{starts}{statistics} {results} : {parts} -> {out}",
            ]
        return super().text()


def _floats(shape: list[object]) -> str:
    return buffer_type(shape, "f32", unit=None)
