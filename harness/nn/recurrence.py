"""An LSTM layer, and the observations that carry its state."""

import torch
from torch import Tensor, nn

from harness.rollout.transitions import Remembered


class Recurrence(nn.Module):
    """Hochreiter and Schmidhuber (1997), with a forget gate. Gradients go back through at most `span` steps."""

    def __init__(self, inputs: int, cells: int, span: int) -> None:
        super().__init__()
        self.cells, self.span = cells, span
        self.from_input, self.from_output = nn.Linear(inputs, 4 * cells), nn.Linear(cells, 4 * cells, bias=False)
        for layer in (self.from_input, self.from_output):
            nn.init.orthogonal_(layer.weight)
        nn.init.zeros_(self.from_input.bias)
        self.acting_state = torch.zeros(1, 2 * cells)
        """The actor of a `Behaviour` puts its hidden state here, and `forward` moves it on."""

    def forward(self, features: Tensor) -> Tensor:
        self.acting_state = self._advance(self.from_input(features), self.acting_state)
        return self.acting_state[:, : self.cells]

    def next_state(self, features: Tensor, observation: Remembered) -> Tensor:
        """Returns the hidden state after one step from each stored one. Its first `cells` columns are the output."""
        return self._advance(self.from_input(features), observation.state)

    def step(self, features: Tensor, observation: Remembered) -> Tensor:
        """Returns the output for each transition alone, from its stored state."""
        return self.next_state(features, observation)[:, : self.cells]

    def unroll(self, features: Tensor, observation: Remembered) -> Tensor:
        """Returns the output along each `span` steps, from the stored state of the first or of a new episode."""
        rows, span = len(features), min(self.span, len(features))

        def by_time(column: Tensor) -> tuple[Tensor, ...]:
            padded = torch.cat([column, column[: -rows % span]]) if rows % span else column
            return padded.reshape(-1, span, column.shape[1]).unbind(1)

        drives, stored, anew = map(by_time, (self.from_input(features), observation.state, observation.anew[:, None]))
        state, outputs = stored[0], []
        for t in range(span):
            state = self._advance(drives[t], torch.where(anew[t] > 0, stored[t], state))
            outputs.append(state[:, : self.cells])
        return torch.stack(outputs, 1).reshape(-1, self.cells)[:rows]

    def _advance(self, drive: Tensor, state: Tensor) -> Tensor:
        output, cells = state.chunk(2, -1)
        let_in, keep, candidate, let_out = (drive + self.from_output(output)).chunk(4, -1)
        cells = keep.sigmoid() * cells + let_in.sigmoid() * candidate.tanh()
        return torch.cat([let_out.sigmoid() * cells.tanh(), cells], -1)
