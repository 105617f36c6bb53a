"""Small modules in the manner of well-known ones."""

import torch
from torch import nn
from torch.nn import functional as F


class Call(nn.Module):
    """A function of some layers and the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def batchnorm(channels):
    layer = nn.BatchNorm2d(channels)
    for values in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(values)
    nn.init.uniform_(layer.running_var, 0.5, 2)
    return layer


class Residual(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1), batchnorm(channels), nn.ReLU(True)
        )
        self.second = nn.Sequential(nn.Conv2d(channels, channels, 1, bias=False), batchnorm(channels))

    def forward(self, x):
        y = self.second(self.first(x))
        y += x
        return y.relu_()


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class GatedMlp(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.norm = RMSNorm(width)
        self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        normal = self.norm(x)
        return x + self.down(F.silu(self.gate(normal)) * self.up(normal))


def attend_with_repeated_heads(q, k, v, mask):
    k, v = (x[:, :, None, :, :].expand(-1, -1, 2, -1, -1).reshape(len(x), 4, *x.shape[2:]) for x in (k, v))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
