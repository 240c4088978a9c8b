"""Writes the `attn` program of a variant."""

from attnc._attention.regions import Regions
from attnc._attention.variant import Memory, Variant
from attnc._ir.function import FunctionBuilder
from attnc._ir.types import ELEMENTS, INT_LIST, buffer_type, strided


class Program(FunctionBuilder):
    """Its arguments are named after those of `attention`. Only `text` writes it."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.name)
        self.variant = variant

    def clause(self, keyword: str, name: str, kind: str = INT_LIST) -> str:
        """Empty if the variant has no such argument."""
        return f" {keyword}({self.use(name, kind)})" if name in self.variant.features else ""

    def view_type(self, memory: Memory, head_size: int) -> str:
        page = f", page = {self.variant.page}" if self.variant.page else ""
        heads, element = self.variant.kv_heads, ELEMENTS[memory.dtype]
        return f"!attn.kv<heads = {heads}, dim = {head_size}, {element}{page}>"

    def view(self, name: str, memory: Memory) -> str:
        """Defines %`name`_view, and returns its type."""
        layout, size = self.variant.layout, memory.head_size
        lead: list[object] = ["?"] if layout == "ragged" else ["?", self.variant.page or "?"]
        head = [size // memory.columns, memory.columns] if memory.columns else [size]
        shape = [*lead, self.variant.kv_heads, *head]
        types = buffer_type(shape, ELEMENTS[memory.dtype], 1 if memory.transposed else -1)
        buffer = self.use(name, types)
        if memory.unaligned:
            self.unaligned.add(name)

        if layout == "ragged":
            op = f"ragged_kv {buffer} starts({self.use('k_starts')})"
        elif layout == "batched":
            op = f"batched_kv {buffer} lengths({self.use('lengths')})"
            op += self.clause("rows", "rows") + self.clause("left", "left_padding")
        else:
            table = INT_LIST if layout == "csr" else buffer_type(["?", "?"], "i32")
            types += f", {table}"
            op = f"paged_kv {buffer}[{self.use('page_table', table)}]"
            if layout == "csr":
                op += f" offsets({self.use('page_starts')})"
            op += self.clause("last_page", "last_page") or f" lengths({self.use('lengths')})"

        if memory.scales == "scale":
            op += self.typed_clause("scales", f"{name}_scale", strided("f32", 2))
        elif memory.scales:
            scales = _floats(shape[: len(lead) + 1])
            op += self.typed_clause("token_scales", f"{name}_token_scales", scales)
        result = self.view_type(memory, size)
        self.lines += [f"%{name}_view = attn.{op}", f"    : {types} -> {result}"]
        return result

    def views(self) -> str:
        keys, values = self.view("k", self.variant.keys), self.variant.values
        if isinstance(values, Memory):
            return f"{keys}, {self.view('v', values)}"
        columns = self.view_type(self.variant.keys, values)
        self.lines.append(f"%v_view = attn.kv_slice %k_view : {keys} -> {columns}")
        return f"{keys}, {columns}"

    def operands(self) -> str:
        variant = self.variant
        text = "".join(f"{word} " for word in ("invariant", "causal") if word in variant.features)
        text += "%q"
        if not variant.is_decode:
            text += f" starts({self.use('q_starts')}) longest({self.use('max_queries', 'i32')})"
        text += f", %k_view, %v_view scale({self.use('scale', 'f32')})"
        if "window" in variant.features:
            text += f" window({self.use('left', 'i32')}, {self.use('right', 'i32')})"
        text += self.clause("sinks", "sinks", "memref<?xf32>")
        return text + self.clause("kv_heads", "kv_head_map")

    def text(self) -> str:
        variant, self.lines = self.variant, []
        query = buffer_type(["?", variant.heads, variant.keys.head_size], ELEMENTS[variant.dtype])
        self.use("q", query)
        inputs, operands = f"{query}, {self.views()}", self.operands()
        regions = Regions(variant, self.arguments).write()

        out = buffer_type(["?", variant.heads, variant.v_head_size], ELEMENTS[variant.out_dtype])
        results = f"into {self.use('out', out)}"
        if "lse" in variant.features:
            results += self.typed_clause("lse", "lse", _floats(["?", variant.heads]))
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
