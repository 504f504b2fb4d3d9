import shutil
from random import Random

import pytest

from tests.support import QUICK, edit
from tuner.backends import GPU_BACKENDS, PORTABLE
from tuner.families import families
from tuner.measure.child import never
from tuner.measure.ladder import Ladder
from tuner.space.region import Region


@pytest.mark.parametrize("backend", ["c", *GPU_BACKENDS])
def test_gemm_is_right_for_any_shape(tmp_path, open_rig, selector_for, backend):
    rng = Random(0)
    sizes = [(0, 3, 3), (3, 0, 3), (3, 3, 0), (1, 1, 600), (200, 1, 1), (1, 1600, 1), (24, 192, 64)]
    sizes += [tuple(rng.randint(1, 130) for _ in range(3)) for _ in range(12)]
    shapes = "".join(f"{{ M = {m}, N = {n}, K = {k} }}," for m, n, k in sizes)
    folder = shutil.copytree(families()["gemm"].parent, tmp_path / "gemm")
    edit(folder / "task.toml", "check_shapes = [", f"check_shapes = [{shapes}")
    options = {"shapes": [{"M": 50, "N": 50, "K": 50}], "timing": QUICK}
    edit(folder / "task.toml", "[knobs]", "[limits]\nrun = 60\nbuild = 200\n[knobs]")
    ladder = Ladder(rig := open_rig(folder, selector_for(backend), **options))
    # A software device takes many seconds to compile the largest tiles.
    small = backend in PORTABLE and rig.device.on_host
    region = Region(
        rig.task.space(backend, rig.shape), lambda c: not small or c["MR"] * c["NV"] <= 8
    )
    configs = [region.sample(rng) for _ in range(8 if backend == "c" else 3)]
    configs.append(rig.task.baseline(backend, rig.shape))
    ladder.prepare(configs, never)
    trials = [ladder.climb(config, None, never) for config in configs]
    ran = [trial for trial in trials if trial.status != "static-reject"]
    assert [trial.rejection for trial in ran] == [None] * max(3, len(ran))
