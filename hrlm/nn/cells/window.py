"""The feed-forward model of Bengio et al. (2003)."""

import torch
from torch import Tensor

from hrlm.nn.cells.base import Cell, Size, sentence_numbers
from hrlm.nn.functions import dropout
from hrlm.nn.linear import Linear
from hrlm.nn.lstm import State


class Window(Cell):
    """The latest inputs side by side, through tanh layers. c holds those that the next step will still see."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        assert size.window is not None
        self.hidden, self.window, self.dropout = size.hidden, size.window, size.dropout
        widths = [size.window * size.hidden] + [size.hidden] * (size.layers - 1)
        self.layers = torch.nn.ModuleList(Linear(width, size.hidden, device=size.device) for width in widths)

    def zero_state(self, like: Tensor, batch: int) -> State:
        return like.new_zeros(1, batch, self.hidden), like.new_zeros(self.window - 1, batch, self.hidden)

    def forward(self, x: Tensor, state: State, reset: Tensor | None) -> tuple[Tensor, State]:
        steps, earlier = len(x), self.window - 1
        inputs, numbers = torch.cat([state[1], x]), sentence_numbers(x, reset, earlier)[..., None]
        spans = [slice(first, first + steps) for first in range(self.window)]
        h = torch.cat([inputs[span] * (numbers[span] == numbers[earlier:]) for span in spans], 2)
        for number, layer in enumerate(self.layers):
            h = layer(dropout(h, self.dropout if number and self.training else 0.0)).tanh()
        return h, (h[-1:], inputs[steps:] * (numbers[steps:] == numbers[-1]))
