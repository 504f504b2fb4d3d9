from tuner.core.problem import Argument, Problem
from tuner.measure.worker import copies_to_outgrow


def test_the_inputs_alone_outgrow_the_cache():
    arrays = [Argument(name, "int8", role, [1024]) for name, role in (("x", "in"), ("y", "out"))]
    assert copies_to_outgrow(10 * 1024, Problem({}, arrays), 64) == 20
