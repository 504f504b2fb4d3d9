import json
import sys

import numpy as np
import pytest

import tuner

pytestmark = [pytest.mark.torch, pytest.mark.slow]

OVER_READS = """
import ctypes, json, torch, tuner

def past(x): ctypes.string_at(x.data_ptr(), x.nbytes + 4); return 2 * x
torch.set_num_threads(2)
double = tuner.Variants("double", {"plain": lambda x: 2 * x, "past": past})
double(torch.arange(100_001.0))
print(json.dumps(double.last.rejected))
"""


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def rejected(reference, variant, *args, **options):
    """Why the variant is wrong, or None. One variant alone is quick to choose."""
    variants = tuner.Variants("case", {"only": variant}, reference=reference, **options)
    variants.forget()
    try:
        variants(*args)
    except tuner.TuningError as error:
        return str(error)
    return None


def layout(x):
    return type(x), x.dtype, x.shape, x.stride(), x.requires_grad, x.is_leaf, x.is_conj()


@pytest.mark.parametrize(
    "make",
    [
        lambda torch, x: x.T,
        lambda torch, x: x[1::2, 1:],
        lambda torch, x: x[0].expand(3, 8),
        lambda torch, x: x[0].unfold(0, 3, 1),
        lambda torch, x: x[2, 3],
        lambda torch, x: x.bfloat16()[:, 1],
        lambda torch, x: torch.complex(x, x.T).conj(),
        lambda torch, x: (x > 0)[:, ::3],
        lambda torch, x: torch.nn.Parameter(x.T),
        lambda torch, x: x[::2].requires_grad_(),
        lambda torch, x: (x.requires_grad_() * 3)[:, ::2],
        lambda torch, x: x.requires_grad_()[0].expand(3, 8),
        lambda torch, x: x.requires_grad_().sum(),
    ],
)
def test_variants_get_copies_that_are_like_the_callers_tensor(torch, make):
    def double(x):
        seen.append(x)
        return 2 * x

    x, seen = make(torch, torch.randn(8, 8)), []
    assert rejected(lambda x: x + x if x.dtype != torch.bool else 2 * x, double, x) is None
    assert seen.pop() is x
    assert {layout(each) for each in seen} == {layout(x)}
    assert all(torch.equal(each, x) and each.data_ptr() != x.data_ptr() for each in seen)


def test_a_variant_that_ignores_strides_or_overlap_is_rejected(torch):
    def as_if_packed(x):
        return x.as_strided(x.shape, (1,)).sum()

    def reverse(x, out):
        out.copy_(x.flip(0))

    def one_by_one(x, out):
        for i in range(len(x)):
            out[i] = x[-1 - i]

    x = torch.randn(20)
    assert rejected(torch.sum, as_if_packed, x) is None
    assert "are wrong" in rejected(torch.sum, as_if_packed, x[::2])
    assert rejected(reverse, one_by_one, x[:10], x[10:]) is None
    assert "are wrong" in rejected(reverse, one_by_one, x[:10], x[2:12])


def test_a_tensor_still_shares_memory_with_its_numpy_array(torch):
    def double(array, tensor):
        array *= 2
        return tensor.sum()

    def too_early(array, tensor):
        total = tensor.sum()
        array *= 2
        return total

    x = np.arange(8.0)
    assert rejected(double, too_early, x, torch.tensor(x)) is None
    assert "are wrong" in rejected(double, too_early, x, torch.from_numpy(x)[3:])


@pytest.mark.parametrize("key", [None, ["x"]])
def test_overlap_and_autograd_call_for_choices_of_their_own(torch, key):
    def timed(x, y):
        add(x, y)
        return add.last.timed

    add, x = tuner.Variants("add", {"add": lambda x, y: x + y}, key=key), torch.randn(20)
    assert [timed(x[:5], x[at : at + 5]) for at in (5, 10, 0, 2, 2)] == [1, 0, 1, 1, 0]
    weights = torch.randn(5, requires_grad=True)
    with torch.no_grad():
        assert not timed(x[:5], weights)
    assert timed(x[:5], weights)


def test_bfloat16_has_its_own_tolerance_only_if_an_argument_has_that_type(torch):
    def exact(x):
        return x.double().softmax(-1)

    def plain(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    x = torch.randn(16, 64)
    assert rejected(exact, plain, x.bfloat16()) is None
    assert rejected(lambda x: x.softmax(-1), plain, x.bfloat16()) is None
    assert "are wrong" in rejected(exact, lambda x: 1.2 * plain(x), x.bfloat16())
    assert "are wrong" in rejected(exact, lambda x: plain(x.bfloat16()), x)


def test_the_callers_graph_is_left_alone_and_a_variant_may_not_cut_it(torch):
    def square(x):
        (y := x * x).sum().backward(retain_graph=True)
        return y

    leaf = torch.randn(8, requires_grad=True)
    assert rejected(square, lambda x: x**2, leaf + 1) is None
    assert leaf.grad is None
    assert "does not require grad" in rejected(square, lambda x: x.detach() ** 2, leaf + 1)
    with torch.no_grad():
        assert rejected(torch.t, lambda x: x.detach().T, torch.nn.Linear(3, 3).weight) is None
    relu = tuner.Variants("relu", {"in place": torch.relu_})
    relu(3 * leaf).sum().backward()
    assert torch.equal(leaf.grad, 3.0 * (leaf > 0))


def test_a_model_is_copied_with_its_gradients_and_stepped_once(torch):
    def step(model, rate=0.1):
        for weights in model.parameters():
            weights.data -= rate * weights.grad

    model = torch.nn.Linear(4, 4)
    model.last = model(torch.randn(4))
    model.last.sum().backward()
    before = model.bias.detach().clone()
    assert "['weight'] are wrong" in rejected(step, lambda model: step(model, 0.2), model)
    assert rejected(step, step, model) is None
    assert torch.allclose(model.bias, before - 0.1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "complex64"])
def test_the_proof_and_the_poison_reach_tensors(torch, dtype):
    def double_into(out, x):
        out.copy_(2 * x)

    def add_into(out, x):
        out += 2 * x

    x = torch.randn(8, 8, dtype=getattr(torch, dtype))
    assert "on other inputs" in rejected(lambda x: 2 * x, torch.zeros_like, 0 * x)
    assert "on other inputs" in rejected(double_into, lambda out, x: None, 2 * x, x)
    assert "poisoned" in rejected(double_into, add_into, 0 * x, x)
    assert rejected(double_into, double_into, (0 * x).T, x) is None
    with pytest.raises(tuner.InputError, match="right for other inputs would pass"):
        rejected(torch.ones_like, torch.ones_like, x)


def test_a_list_of_tensors_may_grow(torch):
    def remember(cache, x):
        cache.append(2 * x)

    x = torch.randn(8, dtype=torch.bfloat16, requires_grad=True)
    assert rejected(remember, remember, [x[:3]], x) is None
    assert "args[0] has 1 items, not 2" in rejected(remember, lambda cache, x: None, [x[:3]], x)


def test_the_callers_tensors_can_still_be_resized(torch):
    def double(x, out):
        return torch.mul(x, 2, out=out)

    assert rejected(double, double, x := torch.randn(8), out := torch.empty(0)) is None
    assert torch.equal(out, 2 * x)
    assert len(x.resize_(99)) == 99


def test_it_works_in_inference_mode(torch):
    with torch.inference_mode():
        x = torch.randn(8)
        assert rejected(torch.relu_, lambda x: x.clamp_(min=0), x) is None
        assert "are wrong" in rejected(torch.exp, torch.sin, x)
    assert rejected(torch.exp, lambda x: x.exp(), x) is None


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_read_outside_a_tensor_is_named(fleet):
    done = fleet.finish(fleet.start("-c", OVER_READS, command=[sys.executable]))
    assert json.loads(done.stdout) == {"past": "it reaches past the end of argument 0"}
