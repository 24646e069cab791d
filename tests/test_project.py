"""Promises that the documents make about the project itself."""

import ast
import inspect
import re
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

import pytest

import kpack_pkg
from kpack_pkg import __version__
from tests.mutants import MUTANTS
from tests.support.installation import manual_pages
from tests.support.tools import CUDA_FILES, ROOT, needs_cuda_files, run

LAYERS = [
    *("base", "gpu", "settings", "fs", "formats", "elf", "hip", "device_code", "split"),
    *("package_files", "subpackages", "install_check", "installed", "package_build"),
    *("commands", "api", "cli"),
]


def imports():
    """Each (importer, imported) within the package, as tuples of names below kpack_pkg."""
    for path in (ROOT / "kpack_pkg").rglob("*.py"):
        importer = path.relative_to(ROOT / "kpack_pkg").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, path
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in names:
                top, *imported = name.split(".")
                if top == "kpack_pkg" and "__" not in importer[0] + imported[0]:
                    yield importer, tuple(imported)


def test_folders_import_only_from_those_before_them():
    edges = {(importer[0], imported[0]) for importer, imported in imports()}
    assert ("cli", "commands") in edges
    assert [(a, b) for a, b in edges if LAYERS.index(b) > LAYERS.index(a)] == []


def test_no_command_or_format_imports_its_neighbour():
    def is_apart(module):
        return module[0] == "commands" or ROOT.joinpath("kpack_pkg", *module[:2]).is_dir()

    inner = [(a, b) for a, b in imports() if a[0] == b[0] and is_apart(a) and is_apart(b)]
    assert {"commands", "package_build", "package_files"} <= {a[0] for a, _ in inner}
    assert [(a, b) for a, b in inner if a[1] != b[1]] == []


def test_no_modules_import_each_other_in_a_circle():
    needs = defaultdict(set)
    for importer, imported in imports():
        is_module = ROOT.joinpath("kpack_pkg", *imported).with_suffix(".py").exists()
        needs[importer].add(imported if is_module else imported[:-1])
    assert len(list(TopologicalSorter(needs).static_order())) > 100


def test_the_manual_gives_each_folder_a_line_in_that_order():
    page = (ROOT / "docs/architecture.md").read_text().partition("| Elsewhere")[0]
    assert re.findall(r"^\| `(\w+)", page, re.M) == LAYERS


def test_the_tests_mirror_the_source():
    folders = {p.parent.relative_to(ROOT / "tests") for p in ROOT.glob("tests/*/**/test_*.py")}
    source = ROOT / "kpack_pkg"
    alone = {
        str(f) for f in folders if not ((source / f).is_dir() or (source / f"{f}.py").exists())
    }
    assert alone == {"bridge", "hazards"}


def test_each_class_name_has_one_meaning():
    texts = (path.read_text() for path in (ROOT / "kpack_pkg").rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class ([A-Z]\w*)", text, re.M))
    assert "Settings" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_select_does_not_import_the_engine():
    modules = "kpack_pkg.cli.select, kpack_pkg.installed.apt, kpack_pkg.installed.dnf"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout
    assert "kpack_pkg.cli.select" in loaded
    assert not re.findall(r"kpack_pkg\.(?:split|device_code\.packer|elf)\S*", loaded)


def test_no_test_forks():
    """pytest's workers have threads. tests/support/interruption.py starts children safely."""
    call = re.compile(r"\bos\.fork\(")
    assert [path for path in ROOT.glob("tests/**/*.py") if call.search(path.read_text())] == []


@pytest.mark.parametrize(
    "folder",
    [ROOT / "test_assets/prebuilt", pytest.param(CUDA_FILES, marks=needs_cuda_files)],
    ids=["prebuilt", "cuda"],
)
def test_the_stored_files_match_their_manifest(folder):
    listed = run("sha256sum", "-c", "SHA256SUMS", cwd=folder).stdout.splitlines()
    assert len(listed) + 1 == sum(path.is_file() for path in folder.rglob("*"))


def test_our_packages_ask_for_the_versions_that_pip_does():
    setup = (ROOT / "setup.cfg").read_text().partition("[options.packages.find]")[0]
    bounds = dict(re.findall(r"^    (?:python-)?([\w-]+)>=(.+)", setup, re.M))
    control = (ROOT / "debian/control").read_text()
    assert dict(re.findall(r"python3-(\w+) \(>= (.+)\)", control)) == bounds
    del bounds["debian"]  # RPM systems do without it
    spec = (ROOT / "rpm-macros/kpack-pkg.spec").read_text()
    assert set(re.findall(r"dist\((\w+)\) >= (.+)", spec)) == set(bounds.items())


def test_the_version_is_the_same_everywhere():
    assert (ROOT / "debian/changelog").read_text().startswith(f"kpack-pkg ({__version__}) ")
    spec = (ROOT / "rpm-macros/kpack-pkg.spec").read_text()
    assert re.search(r"^Version: +(.+)", spec, re.M)[1] == __version__
    assert re.search(r"^%changelog\n.* - (.+)-1$", spec, re.M)[1] == __version__


def test_each_mutant_still_fits_the_code():
    for mutant in MUTANTS:
        assert mutant.applied(ROOT) != (ROOT / mutant.file).read_text()
        assert all((ROOT / test.partition("::")[0]).exists() for test in mutant.tests)


@pytest.mark.parametrize("name", ["offload_tree", "repack_packages", "prune_paths"])
def test_the_manual_has_the_real_signature(name):
    text = (ROOT / "docs/python-api.md").read_text()
    source = re.search(rf"(?ms)^{name}(\(.*?\))\n```", text)[1]
    shown = inspect.signature(eval(f"(lambda {source[1:-1]}: None)")).parameters
    real = inspect.signature(getattr(kpack_pkg, name)).parameters
    assert {key: p.default for key, p in shown.items()} == {
        key: p.default for key, p in real.items()
    }


def test_links_between_documents_lead_somewhere():
    links = [
        (page, *link.partition("#")[::2])
        for page in (*manual_pages(), ROOT / "bridge/README.md")
        for link in re.findall(r"\]\(([^)]+)\)", page.read_text())
    ]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        # Our packages ship only these, so a link to anything else would dangle there.
        assert target.resolve() in manual_pages(), (page, path)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in (heading.replace(" ", "-") for heading in headings), (page, anchor)
