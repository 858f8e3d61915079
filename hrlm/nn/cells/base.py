"""The contract of a cell. `hrlm.nn.LSTM` keeps it too."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from hrlm.nn.lstm import State


class Size(NamedTuple):
    hidden: int
    layers: int
    window: int | None  # the tokens seen at once, by a cell that is not recurrent
    dropout: float
    device: str | None

    @property
    def dropout_between_layers(self) -> float:
        return self.dropout if self.layers > 1 else 0.0


class Cell(torch.nn.Module):
    """`cell(x, state, reset)` gives an output for each of x [steps, batch, hidden], and the state after the last.

    A state is (h, c), each shaped [any, batch, any]. h[-1] is the latest output, and the rest is the cell's own. Zeros
    mean that nothing has been read, which is also how a position starts where `reset` [steps, batch] is true. The
    outputs do not depend on how the steps are divided between calls.
    """

    def zero_state(self, like: Tensor, batch: int) -> State:
        raise NotImplementedError

    def forward_rows(self, table: Tensor, rows: Tensor, state: State, reset: Tensor | None) -> tuple[Tensor, State]:
        """Runs on table[rows]."""
        return self(embedding(rows, table), state, reset)  # indexing would sum its gradient in no fixed order


def sentence_numbers(x: Tensor, reset: Tensor | None, earlier: int) -> Tensor:
    """[earlier + steps, batch]: the resets up to each of the `earlier` positions that a state holds, and each of x."""
    opens = x.new_zeros(x.shape[:2], dtype=torch.bool) if reset is None else reset
    return pad(opens.cumsum(0), (0, 0, earlier, 0))
