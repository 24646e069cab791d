"""For every wrapper and every GPU, the archives yield what the fat binary would have."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg.device_code.routing import route
from kpack_pkg.gpu.targets import Target
from tests.support import forge, oracle
from tests.support.stage import Stage

pytestmark = pytest.mark.slow

PROCESSORS = ["gfx90a", "gfx942", "gfx950", "gfx9-4-generic", "gfx1100", "gfx11-generic", "gfx1399"]
TARGETS = st.builds(
    lambda *parts: ":".join(filter(None, parts)),
    st.sampled_from(PROCESSORS),
    st.sampled_from(["", "", "sramecc+", "sramecc-"]),
    st.sampled_from(["", "xnack+", "xnack-"]),
)
MIXES = st.lists(st.sets(TARGETS, min_size=1, max_size=4).map(sorted), min_size=1, max_size=5)


@settings(max_examples=400)
@given(MIXES)
def test_any_mix_with_all_archives_or_only_the_gpus_own(mixes):
    code = {key: {name: (key, name) for name in mix} for key, mix in enumerate(mixes)}
    tables = route({k: {Target.parse(n): v for n, v in row.items()} for k, row in code.items()})
    assert set(tables) == {name.split(":")[0] for mix in mixes for name in mix}

    def loaded(installed, key, gpu):
        for name in oracle.accepted(gpu):
            table, target = tables.get(name.split(":")[0], {}), Target.parse(name)
            if target.processor in installed and any(target in row for row in table.values()):
                return table.get(key, {}).get(target)
        return None

    for gpu in oracle.GPUS:
        own = {gpu.split(":")[0]} & set(tables)
        for key, objects in code.items():
            assert loaded(tables, key, gpu) == oracle.best(objects, gpu)
            assert loaded(own or tables, key, gpu) == oracle.best(objects, gpu)


@settings(max_examples=20)
@given(first=MIXES, second=MIXES)
def test_any_mix_through_two_real_runs(build, tmp_path_factory, first, second):
    stage = Stage(build, tmp_path_factory.mktemp("mix"))
    for name, mixes in (("first", first), ("second", second)):
        bundles = (forge.sample((name, n), *mix, size=40) for n, mix in enumerate(mixes))
        stage.add(stage.forged(*bundles, linker="lld"), name)
        stage.offload()
    stage.check()
