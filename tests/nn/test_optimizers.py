"""The harness's optimisers against torch's, step for step."""

import copy

import pytest
import torch
from torch import nn

from harness import Adam, Optimizer
from harness.compiler.program import Program
from harness.snapshots.encoding import decode, encode

COMPILED = [
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"betas": (0.0, 0.99), "weight_decay": 0.5, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "betas": (0.8, 0.95)}),
    ("RAdam", {}),
    ("RAdam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("RAdam", {"weight_decay": 0.5, "decoupled_weight_decay": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 1e-2, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
]
WITH_MOST_OPTIONS = [COMPILED[index] for index in (1, 4, 6, 9, 11)]
OTHERS = sorted(
    {name for name, kind in vars(torch.optim).items() if isinstance(kind, type)}
    - {"Optimizer", "LBFGS", *dict(COMPILED)}
)


def case_id(value):
    return ",".join(value) if isinstance(value, dict) else None


class Pair:
    """Two equal networks on the same data: one for the harness's optimiser, and one for torch's."""

    def __init__(self):
        torch.manual_seed(0)
        self.ours = nn.ModuleList([nn.Linear(3, 3) for _ in range(3)])
        self.torchs, self.notes = copy.deepcopy(self.ours), []

    def __iter__(self):
        return iter((self.ours, self.torchs))

    def start(self, name, options, *, compiled=False, shared=False, max_norm=0.5):
        self.optimizer = optimizer = Optimizer(name, **options).build(self.ours.parameters(), 0.02, max_norm=max_norm)
        self.reference, self.max_norm = getattr(torch.optim, name)(self.torchs.parameters(), 0.02, **options), max_norm
        network = self.ours
        if shared:
            optimizer.share_memory()

        def update(x, layers):
            return optimizer.minimize(loss_of(network, x, layers))

        self.update = Program(update, self.notes.append) if compiled else update
        return self

    def step(self, count, layers=(0, 1, 2)):
        for _ in range(count):
            x, rate = torch.randn(8, 3) * 4 ** torch.randn(()), 0.01 + 0.02 * torch.rand(()).item()
            self.optimizer.set_rate(rate)
            norm = self.update(x, layers)
            self.reference.param_groups[0]["lr"] = rate
            self.reference.zero_grad()
            loss_of(self.torchs, x, layers).backward()
            expected = nn.utils.clip_grad_norm_(self.torchs.parameters(), self.max_norm or torch.inf)
            self.reference.step()
            torch.testing.assert_close(norm, expected, rtol=1e-4, atol=1e-6)
            torch.testing.assert_close(self.ours.state_dict(), self.torchs.state_dict(), rtol=0, atol=5e-6)


def loss_of(network, x, layers=(0, 1, 2)):
    for layer in layers:
        x = network[layer](x).tanh()
    return (x - 0.5).square().mean()


@pytest.mark.parametrize("max_norm", [None, 0.5])
@pytest.mark.parametrize(("name", "options"), COMPILED, ids=case_id)
def test_each_equals_torchs(name, options, max_norm):
    Pair().start(name, options, max_norm=max_norm).step(30)


@pytest.mark.parametrize(
    ("name", "options"),
    [pytest.param(*case, marks=() if case in WITH_MOST_OPTIONS else pytest.mark.matrix) for case in COMPILED],
    ids=case_id,
)
def test_each_equals_torchs_when_compiled(name, options):
    (pair := Pair()).start(name, options, compiled=True).step(30)
    assert pair.notes == []


@pytest.mark.parametrize("name", ["Adam", "RAdam"])
@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.0, 0.9), (0.5, 0.3), (0.9, 0.5)])
def test_the_guard_against_races_leaves_a_lone_worker_alone(name, betas):
    Pair().start(name, {"betas": betas}, shared=True, max_norm=None).step(30)


@pytest.mark.parametrize(("name", "options"), [*WITH_MOST_OPTIONS, ("NAdam", {"weight_decay": 0.1})], ids=case_id)
def test_frozen_and_unused_layers_are_left_alone_and_keep_their_own_count_of_steps(name, options):
    for network in (pair := Pair()):
        network[0].requires_grad_(False)
    pair.start(name, options).step(7)
    pair.step(3, layers=(0, 1))
    for network in pair:
        network[0].requires_grad_(True)
        network[1].bias.requires_grad_(False)
    pair.step(8)


def test_freezing_and_thawing_stay_compiled():
    (pair := Pair()).start("AdamW", {"weight_decay": 0.5}, compiled=True).step(3)
    for is_trained in (False, True, False):
        for network in pair:
            network[1].requires_grad_(is_trained)
        pair.step(3)
    assert pair.notes == []


def test_an_unused_layer_stays_compiled():
    (pair := Pair()).start("AdamW", {"weight_decay": 0.5}, compiled=True).step(5, layers=(0, 2))
    assert pair.notes == []


@pytest.mark.parametrize("compiled", [False, True])
def test_tied_weights_get_one_step_down_the_sum_of_their_gradients(compiled):
    for network in (pair := Pair()):
        network[2].weight = network[0].weight
    pair.start("AdamW", {"weight_decay": 0.5}, compiled=compiled).step(5)
    assert pair.ours[2].weight is pair.ours[0].weight
    assert pair.notes == []


def test_weights_that_are_given_other_memory_go_on_learning():
    (pair := Pair()).start("Adam", {}).step(3)
    for network in pair:
        network[1].weight.data = 0.5 * network[1].weight.data
    pair.step(3)


def test_two_optimisers_may_share_a_layer():
    (pair := Pair()).start("Adam", {})
    ours, torchs = Adam(pair.ours[0].parameters(), 0.1), torch.optim.Adam(pair.torchs[0].parameters(), 0.1)
    for _ in range(3):
        pair.step(1)
        ours.minimize(loss_of(pair.ours, x := torch.randn(8, 3)))
        torchs.zero_grad()
        loss_of(pair.torchs, x).backward()
        torchs.step()
    pair.step(1)


@pytest.mark.parametrize("name", ["Adam", "Adamax"])
def test_backward_and_step_work_as_in_torch_with_sparse_gradients_too(name):
    torch.manual_seed(0)
    ours = nn.Embedding(4, 2, sparse=True)
    torchs = nn.Embedding.from_pretrained(ours.weight.detach().clone(), freeze=False)
    optimizers = Optimizer(name).build(ours.parameters(), 0.1), getattr(torch.optim, name)(torchs.parameters(), 0.1)
    for table, optimizer in zip((ours, torchs), optimizers, strict=True):
        for rows in ([0, 1], [1, 1], [3, 0]):
            optimizer.zero_grad()
            for row in rows:
                table(torch.tensor([row])).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.weight, torchs.weight)


@pytest.mark.parametrize("name", sorted({*OTHERS} - {"Muon", "SparseAdam"}))
def test_torchs_other_classes_run_eagerly_with_a_note(name):
    (pair := Pair()).start(name, {}, compiled=True).step(5)
    assert len(pair.notes) == 1
    assert f"it steps `{name}`" in pair.notes[0]


def test_muon_takes_the_matrices_and_adamw_the_rest():
    ours, torchs = Pair()
    Optimizer("muon").build(ours.parameters(), 0.1).minimize(loss_of(ours, x := torch.randn(8, 3)))
    loss_of(torchs, x).backward()
    torch.optim.Muon([layer.weight for layer in torchs], 0.1).step()
    torch.optim.AdamW([layer.bias for layer in torchs], 0.1, weight_decay=0.1).step()
    torch.testing.assert_close(ours.state_dict(), torchs.state_dict())


def test_sparse_adam_moves_only_the_weights_that_have_a_gradient():
    weights = nn.Parameter(torch.zeros(2))
    optimizer = Optimizer("SparseAdam").build([weights], 0.1)
    optimizer.minimize(weights.sum())
    optimizer.minimize(weights[0])
    assert weights.tolist() == pytest.approx([-0.2, -0.1])


def test_a_users_optimiser_keeps_the_ratio_of_its_groups_rates():
    class TwoRates(Optimizer):
        ratio: float = 3.0

        def torch_optimizer(self, parameters, lr):
            return torch.optim.SGD([{"params": parameters[:1]}, {"params": parameters[1:], "lr": self.ratio * lr}], lr)

    first, second = (nn.Parameter(torch.zeros(())) for _ in range(2))
    optimizer = TwoRates().build([first, second], 1.0)
    optimizer.set_rate(0.5)
    optimizer.minimize(first + second)
    assert (first.item(), second.item()) == (-0.5, -1.5)


@pytest.mark.parametrize(("name", "options"), [*WITH_MOST_OPTIONS, ("NAdam", {}), ("Rprop", {})], ids=case_id)
def test_a_restored_optimiser_goes_on_as_torchs_does(name, options):
    (first := Pair()).start(name, options).step(4)
    first.step(2, layers=(0, 1))
    second = Pair().start(name, options)
    second.optimizer.load_state_dict(decode(encode(first.optimizer.state_dict())))
    second.torchs, second.reference = first.torchs, first.reference
    second.step(4)


@pytest.mark.parametrize("given", [[], torch.zeros(2, 2), [{"params": [torch.zeros(2)]}]])
def test_what_is_no_list_of_parameters_is_refused(given):
    with pytest.raises(ValueError, match="one or more parameters"):
        Adam(given, 0.1)
