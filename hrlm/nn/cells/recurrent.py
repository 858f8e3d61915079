"""The GRU and Elman's network, on torch's own modules."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from hrlm.nn.cells.base import Cell, Size
from hrlm.nn.lstm import State
from hrlm.nn.precision import without_autocast
from hrlm.nn.resets import run_with_resets


class Recurrent(Cell):
    """Its state is h alone: c is empty."""

    def __init__(self, kind: type[torch.nn.GRU | torch.nn.RNN], size: Size) -> None:
        super().__init__()
        self.rnn = kind(size.hidden, size.hidden, size.layers, dropout=size.dropout_between_layers, device=size.device)

    def zero_state(self, like: Tensor, batch: int) -> State:
        return like.new_zeros(self.rnn.num_layers, batch, self.rnn.hidden_size), like.new_zeros(1, batch, 0)

    def forward(self, x: Tensor, state: State, reset: Tensor | None) -> tuple[Tensor, State]:
        with without_autocast(x):
            if reset is None:
                output, h = self.rnn(x, state[0].contiguous())
            else:
                output, (h,) = run_with_resets(self._packed, x, state[:1], reset)
        return output, (h, state[1])

    def _packed(self, x: PackedSequence, state: tuple[Tensor, ...]) -> tuple[PackedSequence, tuple[Tensor, ...]]:
        output, h = self.rnn(x, *state)
        return output, (h,)
