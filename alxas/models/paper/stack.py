"""Any number of the paper's networks, padded to one width so that they run as batched matrix products."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class Layer(nn.Module):
    """The same layer of several members. Every tensor's first axis is the member."""

    mask: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, inputs: Sequence[int], outputs: Sequence[int], shape: tuple[int, int]) -> None:
        super().__init__()
        members, (rows, columns) = len(inputs), shape
        self.fan_in = torch.tensor(inputs)[:, None, None]
        self.weight = nn.Parameter(torch.zeros(members, rows, columns))
        self.bias = nn.Parameter(torch.zeros(members, 1, columns))
        self.scale = nn.Parameter(torch.ones_like(self.bias))
        self.shift = nn.Parameter(torch.zeros_like(self.bias))
        self.register_buffer("mask", (torch.arange(columns) < torch.tensor(outputs)[:, None, None]).float())
        self.register_buffer("mean", torch.zeros_like(self.mask))
        self.register_buffer("variance", torch.ones_like(self.mask))

    def hidden(self, x: Tensor) -> Tensor:
        """Linear, leaky ReLU, batch norm."""
        x = functional.leaky_relu(torch.baddbmm(self.bias, x, self.weight))
        normalised = functional.batch_norm(
            x.transpose(0, 1).flatten(1), self.mean.view(-1), self.variance.view(-1),
            (self.scale * self.mask).view(-1), (self.shift * self.mask).view(-1), self.training,
        )  # fmt: skip
        return normalised.unflatten(1, (len(x), -1)).transpose(0, 1)


class Stack(nn.Module):
    """`widths` holds each member's hidden widths, the deepest member first."""

    def __init__(self, widths: Sequence[Sequence[int]], features: int, points: int, padded: int) -> None:
        super().__init__()
        self.widths = widths
        self.layers: list[Layer] = []
        for depth in range(len(widths[0])):
            deep = [member for member in widths if len(member) > depth]
            inputs = [member[depth - 1] if depth else features for member in deep]
            self.layers.append(
                Layer(inputs, [member[depth] for member in deep], (padded if depth else features, padded))
            )
        self.layers.append(Layer([member[-1] for member in widths], [points] * len(widths), (padded, points)))
        self.registered = nn.ModuleList(self.layers)

    def initialise(self, generator: torch.Generator) -> None:
        """As `torch.nn.Linear` would, for each member's true width."""
        for layer in self.layers:
            for parameter in (layer.weight, layer.bias):
                parameter.data.uniform_(-1, 1, generator=generator).div_(layer.fan_in.sqrt())

    def forward(self, x: Tensor) -> Tensor:
        """(members, sites, features) to (members, sites, points)."""
        finished = []
        for layer in self.layers[:-1]:
            finished.append(x[len(layer.weight) :])
            x = layer.hidden(x[: len(layer.weight)])
        x = torch.cat([x, *reversed(finished[1:])])
        return functional.softplus(torch.baddbmm(self.layers[-1].bias, x, self.layers[-1].weight))

    def member_state(self, rows: slice) -> list[dict[str, Tensor]]:
        """Views of the tensors of some members, layer by layer."""
        views = [{name: tensor[rows] for name, tensor in layer.state_dict().items()} for layer in self.layers]
        return [view for view in views if len(view["weight"])]

    def load_members(self, rows: slice, state: list[dict[str, Tensor]]) -> None:
        for views, tensors in zip(self.member_state(rows), state, strict=True):
            for name, view in views.items():
                view.copy_(tensors[name])
