"""Runs the manual's examples, and follows its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from attnc._runtime.native import build_directory
from harness.compiler import cache_directory

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "bench/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text()) if kind == language]


def run(command, folder):
    environment = {
        **os.environ,
        "ATTN_CACHE_DIR": str(cache_directory()),
        "PATH": f"{build_directory() / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
    }
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "name", ["flex-attention", "getting-started", "mods", "prefixes", "variants"]
)
def test_walk_through(name, tmp_path):
    page = ROOT / f"docs/{name}.md"
    for program in blocks(page, "mlir"):
        (tmp_path / program.split()[1]).write_text(program)
    run(["bash", "-ec", "".join(blocks(page, "sh"))], tmp_path)
    run([sys.executable, "-c", "".join(blocks(page, "python"))], tmp_path)


def test_readme(tmp_path):
    (example, *_) = blocks(ROOT / "README.md", "python")
    check = "assert out.shape == q.shape and out.isfinite().all()"
    run([sys.executable, "-c", example + check], tmp_path)


def as_pattern(excerpt):
    """Its lines in order, with any between. A name stands for one value, and `...` for anything."""
    names = set()

    def translate(part):
        if part == "...":
            return ".*"
        if not part.startswith("%"):
            return re.escape(part)
        is_new = part not in names
        names.add(part)
        return rf"(?P<{part[1:]}>%\w+)\b" if is_new else rf"(?P={part[1:]})\b"

    lines = [line.strip() for line in excerpt.splitlines() if "//" not in line]
    patterns = ["".join(map(translate, re.split(r"(%\w+|\.\.\.)", line))) for line in lines]
    return r"(?:.*\n)*?".join(rf"^ *{pattern}\n" for pattern in patterns)


def test_the_architecture_shows_what_the_passes_make():
    program, *excerpts = blocks(ROOT / "docs/architecture.md", "mlir")
    assert len(excerpts) == 2
    for excerpt in excerpts:
        stop = f"--stop-after={excerpt.split()[2]}"
        command = [build_directory() / "bin/attn-compile", "-", "--target=sm_80", stop, "-o", "-"]
        made = subprocess.check_output(command, input=program, text=True)
        assert re.search(as_pattern(excerpt), made, re.MULTILINE), made


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor
    folders = "bench|docs|examples|harness|include|lib|python|runtime|scripts|test|tools"
    for path in re.findall(rf"`((?:{folders})/[\w./-]*)`", text):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in listed] == []


def test_the_architecture_lists_the_passes_in_order():
    compiler = build_directory() / "bin/attn-compile"
    passes = subprocess.check_output([compiler, "--list-passes"], text=True).split()
    page = (ROOT / "docs/architecture.md").read_text()
    listed = re.findall(r"^\| `((?:convert-)?attn-[\w-]+)`", page, re.MULTILINE)
    assert listed == [name for name in passes if name != "convert-to-llvm"]
