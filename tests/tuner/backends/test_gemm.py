import shutil
from random import Random

from tests.support import QUICK, edit
from tuner.families import families
from tuner.measure.child import never
from tuner.space.region import Region


def test_gemm_is_right_for_any_shape(tmp_path, open_rig, open_ladder):
    rng = Random(0)
    sizes = [(0, 3, 3), (3, 0, 3), (3, 3, 0), (1, 1, 600), (200, 1, 1), (1, 1600, 1), (24, 192, 64)]
    sizes += [tuple(rng.randint(1, 130) for _ in range(3)) for _ in range(12)]
    shapes = "".join(f"{{ M = {m}, N = {n}, K = {k} }}," for m, n, k in sizes)
    folder = shutil.copytree(families()["gemm"].parent, tmp_path / "gemm")
    edit(folder / "task.toml", "check_shapes = [", f"check_shapes = [{shapes}")
    options = {"shapes": [{"M": 50, "N": 50, "K": 50}], "timing": QUICK}
    rig, ladder = open_rig(folder, **options), open_ladder(folder, **options)
    region = Region(rig.task.space("c", rig.shape), lambda config: True)
    configs = [region.sample(rng) for _ in range(8)]
    ladder.prepare(configs, never)
    assert [ladder.climb(config, None, never).rejection for config in configs] == [None] * 8
