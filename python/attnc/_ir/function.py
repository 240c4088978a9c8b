"""Writes a function of MLIR."""

from attnc._ir.types import INT_LIST


class FunctionBuilder:
    """An argument is declared by its first use, and stands for the operand of its name."""

    def __init__(self, *words: str) -> None:
        self.words = list(words)
        """Those of its name, which must tell it from every other function."""
        self.arguments: dict[str, str] = {}
        """Their types, in order."""
        self.unaligned: set[str] = set()
        self.aliases: dict[str, str] = {}
        """The operands of the arguments that have other names."""
        self.lines: list[str] = []

    @property
    def name(self) -> str:
        return "_".join(self.words)

    def use(self, name: str, kind: str = INT_LIST) -> str:
        self.arguments.setdefault(name, kind)
        return f"%{name}"

    def typed_clause(self, keyword: str, name: str, kind: str) -> str:
        return f" {keyword}({self.use(name, kind)} : {kind})"

    def text(self) -> str:
        arguments = ",".join(
            f"\n    %{name}: {kind}" + " {attn.unaligned}" * (name in self.unaligned)
            for name, kind in self.arguments.items()
        )
        return "\n  ".join([f"func.func @{self.name}({arguments}) {{", *self.lines, "return\n}\n"])
