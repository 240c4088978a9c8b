"""Changes a module of vLLM once it is imported. To import it sooner would cost seconds."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from attnc.vllm_ops._install import rebind

Change = Callable[[Any], None]


class _Watcher:
    """A finder that leaves the finding to the others."""

    def __init__(self) -> None:
        self.changes: dict[str, list[Change]] = {}
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.changes or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.remove(name)
        if spec is not None:
            self._follow(name, spec.loader)
        return spec

    def _follow(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_change(module: ModuleType) -> None:
            execute(module)
            for change in self.changes.pop(name, ()) if module.__name__ == name else ():
                change(module)

        loader.exec_module = execute_and_change


_watcher = _Watcher()


def after_import(name: str, change: Change) -> None:
    """Calls `change` with the module, at once if that is imported already."""
    if name in sys.modules:
        change(sys.modules[name])
        return
    _watcher.changes.setdefault(name, []).append(change)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def replace(home: str, name: str, make: Callable[[Any], Any]) -> None:
    """Gives all users of the function `name` of the module `home` what `make` makes of it."""

    def change(module: Any) -> None:
        # Another release may lack it.
        if (original := getattr(module, name, None)) is not None:
            rebind([(original, make(original))], [module])

    after_import(home, change)


def surround(home: str, name: str, around: Callable[..., None]) -> None:
    """Has the class `name` of `home` initialise by `around(initialise, self, *args, **options)`."""

    def change(module: Any) -> None:
        if (kind := getattr(module, name, None)) is None:
            return
        initialise = kind.__init__

        @functools.wraps(initialise)
        def initialise_within(*args: Any, **options: Any) -> None:
            around(initialise, *args, **options)

        kind.__init__ = initialise_within

    after_import(home, change)
