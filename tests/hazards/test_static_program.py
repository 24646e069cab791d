"""A static program has no loader table to move out of the way."""

from tests.support.stage import assert_runs_offloaded
from tests.support.tools import run


def test_its_notes_move_instead(stage, build):
    thin = stage.add(build.link(None, "static", "bfd"))
    stage.succeeds()
    run("strip", thin)
    assert_runs_offloaded(build, thin, under=build.old_kernel())


def test_no_room_is_an_error(stage, build):
    stage.add(build.link(None, "static", "bfd", "-Wl,-z,noseparate-code"))
    stage.refuses("no room", "link it dynamically")
    thin = stage.add(build.link(None, "exec", "bfd", "-Wl,-z,noseparate-code"))
    stage.succeeds()
    assert_runs_offloaded(build, thin)
