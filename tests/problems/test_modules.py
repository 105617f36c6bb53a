import pytest

import workbench as wb

torch = pytest.importorskip("torch")
nn = torch.nn


def listed(module, example):
    return [(p.name, p.weight, p.text.partition('_n"')[0]) for p in wb.read_problems(module, example)]


def flops(problems):
    from workbench.graph.fusion import problems_of

    return sum(
        p.weight * problems_of(p.graph)[0].flops for p in problems if p.driver not in ("bnorm", "rows")
    )


def test_a_network_gives_its_layers_with_their_counts():
    block = [nn.Conv2d(8, 8, 3, padding=1, groups=2, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
    net = nn.Sequential(
        nn.Conv2d(3, 8, (3, 1), stride=2, dilation=2), *block, *block, nn.Flatten(), nn.Linear(64, 5)
    )
    plain = "--stag=abx --wtag=abx --dtag=abx"
    assert listed(net.eval(), torch.zeros(4, 3, 8, 8)) == [
        ("0", 1, f"--dir=FWD_I --bia-dt=f32 {plain} mb4ic3ih8iw8oc8oh2ow4kh3kw1sh2sw2ph0pw0dh1dw1"),
        ("1", 2, f"--dir=FWD_I {plain} g2mb4ic8ih2iw4oc8oh2ow4kh3kw3ph1pw1"),
        ("2", 2, "--dir=FWD_I --flags=GCH mb4ic8ih2iw4eps1e-05"),
        ("8", 1, "--wtag=ba --bia-dt=f32 4x64:64x5"),
    ]


def test_dtypes_and_layouts_are_the_tensors_own():
    conv = nn.Conv2d(4, 6, 3, groups=2).to(torch.bfloat16, memory_format=torch.channels_last)
    x = torch.zeros(2, 4, 5, 5).to(torch.bfloat16, memory_format=torch.channels_last)
    (problem,) = wb.read_problems(conv, example_input=x)
    for name, tensor in (("src", x), ("wei", conv.weight)):
        found = problem.graph.inputs[name]
        assert (found.shape, found.strides, found.dtype) == (tensor.shape, tensor.stride(), "bf16")


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1), (2, 4, 5, 5)),
        (nn.Conv1d(4, 6, 3, padding="same"), (2, 4, 9)),
        (nn.Conv3d(2, 3, 2), (1, 2, 3, 4, 5)),
        (nn.Linear(4, 6, bias=False), (2, 3, 4)),
    ],
)
def test_operations_agree_with_pytorchs_own_count(module, shape):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(shape))
    assert flops(wb.read_problems(module, torch.zeros(shape))) == counter.get_total_flops()


def test_fused_layers_are_seen_into():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with torch.inference_mode():
        problems = wb.read_problems(layer, torch.zeros(3, 5, 16))
    assert flops(problems) == 2 * 15 * 16 * (48 + 16 + 32 + 32) + 2 * 2 * 3 * 5 * 5 * 16
    assert flops(wb.read_problems(nn.LSTM(4, 8), torch.zeros(5, 3, 4))) == 2 * 15 * 32 * (4 + 8)
    assert torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


def test_functional_calls_and_several_inputs():
    class Scores(nn.Module):
        def forward(self, q, k):
            return q @ k.mT, q[0] @ k[0, 0]

    q, k = torch.zeros(6, 3, 4), torch.zeros(6, 5, 4)
    expected = ["--wtag=acb 6x3x4:6x4x5", "3x4:4x1"]
    for example in ((q, k), {"k": k, "q": q}):
        assert [text for *_, text in listed(Scores(), example)] == expected


def test_the_module_and_the_input_are_left_as_they_were():
    net, x = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(3), nn.Dropout()), -torch.ones(4, 3)
    before, random = {name: each.clone() for name, each in net.state_dict().items()}, torch.get_rng_state()
    assert listed(net, x) == [("1", 1, "--flags=CH mb4ic3eps1e-05")]
    assert all(torch.equal(each, before[name]) for name, each in net.state_dict().items())
    assert x.max() == -1 and net.training and torch.equal(torch.get_rng_state(), random)


def test_a_model_on_the_meta_device_needs_no_memory():
    with torch.device("meta"):
        assert listed(nn.Linear(2**17, 2**17, bias=False), torch.empty(8, 2**17))[0][2].endswith(
            "131072x131072"
        )


def test_mistakes_are_named():
    with pytest.raises(wb.Error, match="needs an example input"):
        wb.read_problems(nn.Linear(4, 4))
    with pytest.raises(wb.Error, match="failed on the example input: RuntimeError"):
        wb.read_problems(nn.Linear(4, 4), torch.zeros(2, 5))


class Sdpa(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, **self.options)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_attention_is_one_problem_on_any_back_end(device):
    from torch.nn.attention.bias import causal_lower_right

    def attention(shapes, **options):
        operands = tuple(torch.zeros(shape, device=device).transpose(-2, -3) for shape in shapes)
        ((*_, text),) = listed(Sdpa(**options), operands)
        return text.replace("--dtag=acbd ", "").removeprefix("--stag=acbd --wtag=acbd ")

    shapes, mask = [(2, 5, 4, 8), (2, 7, 4, 8), (2, 7, 4, 8)], torch.ones(2, 1, 1, 7, device=device)
    assert attention(shapes, is_causal=True, scale=8**-0.5) == "--causal=top_left mb2h4q5k7d8"
    assert attention(shapes, attn_mask=mask.bool(), scale=0.5) == "--scale=0.5 --bias=u8:9 mb2h4q5k7d8"
    assert attention(shapes, attn_mask=mask[0, 0].expand(5, 7), dropout_p=0.1) == "--bias=f32:8 mb2h4q5k7d8"
    assert attention([(2, 5, 4, 8), (2, 7, 2, 8), (2, 7, 2, 6)], enable_gqa=True) == "mb2h4kvh2q5k7d8dv6"
    assert attention([(5, 4, 8)] * 3) == "mb1h4q5d8"
    if device == "cpu":
        assert attention(shapes, attn_mask=causal_lower_right(5, 7)) == "--causal=bottom_right mb2h4q5k7d8"


def test_a_forward_may_make_its_own_causal_mask_and_expand_its_keys():
    from torch.nn.attention.bias import causal_lower_right

    class Chunk(nn.Module):
        def forward(self, q, prefix):
            shared = prefix.expand(2, 4, -1, -1)
            return nn.functional.scaled_dot_product_attention(q, shared, shared, causal_lower_right(5, 7))

    example = (torch.zeros(2, 4, 5, 8), torch.zeros(1, 1, 7, 8))
    assert [text for *_, text in listed(Chunk(), example)] == ["--causal=bottom_right mb2h4kvh1q5k7d8"]


@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention_gives_its_projections_and_one_attention(need_weights):
    x, padding = torch.zeros(3, 5, 16), torch.zeros(3, 5, dtype=torch.bool)
    example = {"query": x, "key": x, "value": x, "key_padding_mask": padding, "need_weights": need_weights}
    problems = wb.read_problems(nn.MultiheadAttention(16, 2, batch_first=True).eval(), example)
    (attention,) = (each for each in problems if each.driver == "attention")
    assert attention.weight == 1 and attention.text.endswith("--bias=f32:11 mb3h2q5d8")
    assert flops(problems) == 2 * 15 * 16 * 64 + 4 * 3 * 5 * 5 * 16


def test_attention_that_the_fused_operation_cannot_take_gives_its_products():
    problems = wb.read_problems(Sdpa(), (torch.zeros(1, 1, 4, 512),) * 3)
    assert [each.driver for each in problems] == ["matmul"] * 2 and flops(problems) == 4 * 4 * 4 * 512


class LlamaRMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.variance_epsilon = nn.Parameter(torch.ones(width)), 1e-6

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon).rsqrt()).to(
            x
        )


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_norms_softmax_and_reductions_are_each_one_problem(device):
    class Statistics(nn.Module):
        def forward(self, x):
            return x.mean(), torch.amax(x.transpose(0, 1), dim=(0, 2)), x.int().amax(1)

    layers = [
        nn.LayerNorm(8),
        nn.LayerNorm((4, 8), bias=False),
        nn.RMSNorm(8),
        LlamaRMSNorm(8),
        nn.Softmax(1),
    ]
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), Statistics()).to(device, torch.bfloat16)
    x = torch.zeros(2, 4, 8, dtype=torch.bfloat16, device=device)
    assert [text.removeprefix("--dt=bf16 ") for *_, text in listed(net, x)] == [
        "--flags=CH --eps=1e-05 layer_norm:2x4x8",
        "--flags=C --axes=-2:-1 --eps=1e-05 layer_norm:2x4x8",
        "--flags=C rms_norm:2x4x8",
        "--flags=C --eps=1e-06 rms_norm:2x4x8",
        "--axes=-2 softmax:2x4x8",
        "--axes=-3:-2:-1 mean:2x4x1",
        "--tag=bac --axes=-3:-1 amax:4x2x1",
    ]
    assert all(problem.graph for problem in wb.read_problems(net, x))
