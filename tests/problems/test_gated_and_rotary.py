"""Gated MLPs and rotary embeddings, from descriptors and from the ways in which modules spell them."""

import pytest

import workbench as wb
from workbench.graph.fusion import problems_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        self.result = self.function(*tensors)


def read(function, *shapes, device="cpu"):
    torch.manual_seed(0)
    module, tensors = Calling(function), tuple(torch.randn(shape, device=device) for shape in shapes)
    return wb.read_problems(module, tensors), tensors, module.result


def run(problem, **tensors):
    (listed_again,) = wb.read_problems(problem.text)
    assert problems_of(listed_again.graph) == problems_of(problem.graph)
    arrays = {name: each.reshape(problem.graph.inputs[name].shape).numpy() for name, each in tensors.items()}
    return torch.from_numpy(wb.plan(problem.graph, engine="cpu")(arrays)["dst"])


def rotate_half(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x * cos + torch.cat([-b, a], -1) * sin


def rotate_every_two(x, cos, sin):
    return sin * torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) + x * cos


def by_halves(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def by_pairs(x, cos, sin):
    pairs, table = x.unflatten(-1, (-1, 2)), torch.stack([cos, sin], -1)
    first = pairs[..., 0] * table[..., 0] - pairs[..., 1] * table[..., 1]
    second = pairs[..., 1] * table[..., 0] + pairs[..., 0] * table[..., 1]
    return torch.stack([first, second], -1).flatten(-2)


def in_complex_numbers(x, cos, sin):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)


@pytest.mark.parametrize(
    ("spelling", "table", "text"),
    [
        (rotate_half, (2, 1, 5, 8), "rotary:2x3x5x8:2x1x5x8"),
        (rotate_every_two, (5, 8), "--interleaved=true rotary:2x3x5x8:1x1x5x8"),
        (by_halves, (3, 1, 4), "rotary:2x3x5x8:1x3x1x4"),
        (by_pairs, (5, 4), "--interleaved=true rotary:2x3x5x8:1x1x5x4"),
        (in_complex_numbers, (5, 4), "--interleaved=true rotary:2x3x5x8:1x1x5x4"),
    ],
)
def test_a_rotary_embedding_is_listed_and_computes_what_the_module_does(spelling, table, text):
    (problem,), (x, cos, sin), expected = read(spelling, (2, 3, 5, 8), table, table)
    assert problem.text == text == read(spelling, x.shape, table, table, device="meta")[0][0].text
    torch.testing.assert_close(run(problem, src=x, cos=cos, sin=sin), expected)


def test_a_gate_takes_the_place_of_its_products():
    def apart(x, gate, up):
        return F.silu(F.linear(x, gate)) * F.linear(x, up)

    (problem,), (x, gate, up), expected = read(apart, (2, 3, 8), (12, 8), (12, 8))
    assert problem.text == "--wtag=ba gated:6x8:8x12"
    assert problems_of(problem.graph)[0].operation == "gated_matmul"
    torch.testing.assert_close(run(problem, src=x, wei_gate=gate.T, wei_up=up.T), expected.flatten(0, 1))

    def fused(x, w, bias):
        up, gate = F.linear(x, w, bias).chunk(2, -1)
        return up * F.gelu(gate, approximate="tanh"), F.linear(x, w, bias)

    problems, *_ = read(fused, (2, 3, 8), (24, 8), (24,), device="meta")
    assert {problem.text: problem.weight for problem in problems} == {
        "--wtag=ba --bia-dt=f32 6x8:8x24": 1,
        "--wtag=ba --bia-dt=f32 --gate=gelu_tanh gated:6x8:8x12": 1,
    }


@pytest.mark.parametrize(
    "lookalike",
    [
        lambda x, a, b: F.silu(x @ a) * ((x + 1) @ b),
        lambda x, a, b: F.silu(x @ a) + x @ b,
        lambda x, a, b: (z := x @ a).sigmoid() * z,
        lambda x, a, b: (z := x @ a)[:4].sigmoid() * z[4:],
        lambda x, a, b: (z := x @ a)[:, :2].relu() * z[:, 2:4],
        lambda x, a, b: (x @ a).relu() * (x @ b).add_(1),
        lambda x, a, b: x * a + torch.cat([-b[:, 4:], b[:, :4]], -1) * a,
        lambda x, a, b: x * a + torch.cat([x[:, 4:], x[:, :4]], -1) * b,
    ],
)
def test_other_arithmetic_is_taken_for_neither(lookalike):
    assert {problem.driver for problem in read(lookalike, *[(8, 8)] * 3)[0]} <= {"matmul"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gated:4x8:9x4", "K must be the same"),
        ("--gate=mish gated:4x8:8x4", "gate"),
        ("--gate=relu 4x8:8x4", "--gate is not an option of that driver"),
        ("rotary:2x8", "shapes of the input and of its cos"),
    ],
)
def test_a_bad_descriptor_is_refused(text, cause):
    with pytest.raises(wb.Error, match=cause):
        wb.read_problems(text)
