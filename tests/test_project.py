"""Promises that the documents make about the project itself."""

import ast
import re
import sys
from collections import Counter

from tests.support.tools import ROOT, run

LAYERS = [
    *("errors", "limits", "reporter", "parallel", "lists", "gpus", "targets", "groups", "settings"),
    *("fs", "formats", "elf", "hip", "store", "ops", "inventory", "distro", "api", "cli"),
]


def test_imports_run_one_way():
    edges = set()
    for path in (ROOT / "kpack_pkg").rglob("*.py"):
        own = path.relative_to(ROOT / "kpack_pkg").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kpack_pkg"):
                parts = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                edges.update((own, part) for part in parts if "__" not in own + part)
    assert ("cli", "ops") in edges
    assert not [(a, b) for a, b in edges if LAYERS.index(b) > LAYERS.index(a)]


def test_each_class_name_has_one_meaning():
    texts = (path.read_text() for path in (ROOT / "kpack_pkg").rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class ([A-Z]\w*)", text, re.M))
    assert "Settings" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_select_does_not_import_the_engine():
    modules = "kpack_pkg.cli.select, kpack_pkg.distro.machine.apt, kpack_pkg.distro.machine.dnf"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout
    assert "kpack_pkg.cli.select" in loaded
    assert not re.findall(r"kpack_pkg\.(?:ops\.offload|store\.packer|elf)\S*", loaded)


def test_links_between_documents_lead_somewhere():
    links = [
        (page, *link.partition("#")[::2])
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for link in re.findall(r"\]\(([^)]+)\)", page.read_text())
    ]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        # Our packages ship only these, so a link to anything else would dangle there.
        assert target.resolve() in (ROOT / "README.md", *ROOT.glob("docs/*")), (page, path)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in (heading.replace(" ", "-") for heading in headings), (page, anchor)
