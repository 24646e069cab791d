"""A running program keeps the code of the build that it loaded."""

import pytest

from tests.support.rpm import AS_ROOT


@pytest.mark.parametrize("before", [(), ("start",)], ids=["before-start", "after-start"])
@pytest.mark.parametrize("change", ["upgrade", "removal"])
def test_its_packages_change(site, other_site, scheme, change, before):
    site.build_for("gfx90a")
    other_site.mark(code_digests={"gfx90a": "newer"})
    old, new = site.install("gfx90a", scheme=scheme), other_site.install("gfx90a", digest="newer")
    upgrade = f"mv {new} {old} && mv {other_site.library} {site.library}"
    command = upgrade if change == "upgrade" else f"rm -r {site.tree}"
    done = site.run("gfx90a", f"open={site.library}", *before, f"run={command}", "use")
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_it_changes_its_root(rig, site, tmp_path):
    site.install("gfx90a")
    client = rig.link("client", *rig.client_objects())
    steps = f"open={rig.mock_comgr()}", f"open={site.library}", f"chroot={tmp_path}", "use"
    program, *words = *AS_ROOT, client, *steps
    done = site.run("gfx90a", *words, program=program, sanitizer=None)
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_it_has_one_descriptor_to_load_the_library_and_none_afterwards(rig, site, hsa):
    site.install("gfx90a")
    site.install("gfx1100")
    steps = f"open={rig.mock_comgr()}", "spare=1", f"open={site.library}", "spare=0", "use"
    done = site.run("gfx90a,gfx1100", *steps, hsa=hsa, sanitizer=None)
    assert (done.lines, done.errors) == (site.loads("gfx90a") + site.loads("gfx1100"), [])


def test_an_archive_that_could_not_be_opened_at_first_is_tried_again(site, other_site):
    archive = site.install("gfx90a")
    done = site.run_with_fault("gfx90a", FAIL_OPEN="1")
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])
    done = site.run_with_fault("gfx90a", FAIL_OPEN="2")
    assert done.lines == site.fails() and f"{archive}: Too many open files" in done.errors[0]
    upgrade = f"run=mv {other_site.install('gfx90a')} {archive}"
    done = site.run_with_fault("gfx90a", f"open={site.library}", upgrade, "use", FAIL_OPEN="1")
    assert done.lines == site.fails() and f"{archive}: Stale file handle" in done.errors[0]


@pytest.mark.parametrize("before", [(), ("start",)], ids=["before-start", "after-start"])
def test_a_package_that_comes_later_serves_if_it_is_of_the_same_build(site, before):
    def run_with_later_package(**options):
        site.tree.joinpath(".kpack/pkg_gfx90a.kpack").unlink(missing_ok=True)
        site.install("gfx90a", path="later/pkg_gfx90a.kpack", **options)
        install = f"run=cd {site.tree} && mkdir -p .kpack && mv later/* .kpack"
        return site.run("gfx90a", f"open={site.library}", *before, install, "use")

    assert run_with_later_package().lines == site.fails()  # this marker cannot tell
    site.build_for("gfx90a")
    assert run_with_later_package(digest="newer").lines == site.fails()
    done = run_with_later_package()
    assert (done.lines, len(done.errors)) == (site.loads("gfx90a"), len(before))


def test_a_folder_that_cannot_be_listed(site, hsa):
    site.build_for("gfx1399", "gfx11-generic")
    site.install("gfx1399")
    site.install("gfx1100", digest="gfx11-generic")
    done = site.run_with_fault("gfx1399,gfx1100", hsa=hsa, FAIL_LISTING="1")
    assert (done.lines, done.errors) == (site.loads("gfx1399") + site.loads("gfx1100"), [])
