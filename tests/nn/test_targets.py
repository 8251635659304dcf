"""A target network against `copy.deepcopy`, updated as Stable-Baselines3 updates one."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from harness.compiler.program import Program
from harness.nn import Adam, Normalizer, Replica, TargetModel


def hooked():
    (layer := nn.Linear(3, 3)).register_forward_hook(lambda module, _, output: output * module.bias.exp())
    return layer


def tied():
    layers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    layers[1].weight = layers[0].weight
    return layers


LAYERS = {
    "batch norm": lambda: nn.BatchNorm1d(3),
    "dropout": lambda: nn.Dropout(0.5),
    "a hook": hooked,
    "tied weights": tied,
    "a frozen layer": lambda: nn.Linear(3, 3).requires_grad_(False),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(3, 3)),
    "spectral norm by a hook": lambda: nn.utils.spectral_norm(nn.Linear(3, 3)),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(3, 3)),
}


def network(layer="batch norm"):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3, bias=False), nn.Tanh(), LAYERS[layer](), nn.Tanh())


@pytest.mark.parametrize(
    ("layer", "compiled"),
    [*((layer, False) for layer in LAYERS), ("batch norm", True), ("spectral norm", True), ("tied weights", True)],
)
def test_it_behaves_as_a_deep_copy(layer, compiled):
    online = network(layer)
    reference, target, optimizer = copy.deepcopy(online), TargetModel(online), Adam(online.parameters(), 0.1)

    def update(x):
        output = target(x)
        optimizer.minimize(online(x + 1).square().mean())
        target.polyak_update(0.25)
        return output

    update = Program(update, pytest.fail) if compiled else update
    for step, x in enumerate(torch.randn(6, 8, 3)):
        if step == 4:
            target.eval(), reference.eval()
        with torch.random.fork_rng(), torch.no_grad():
            expected = reference(x)
        torch.testing.assert_close(update(x), expected)
        with torch.no_grad():
            for ours, theirs in zip(reference.parameters(), online.parameters(), strict=True):
                ours.lerp_(theirs, 0.25)
            for ours, theirs in zip(reference.buffers(), online.buffers(), strict=True):
                ours.copy_(theirs)
        torch.testing.assert_close(target.network.state_dict(), reference.state_dict())
    assert online.training
    target.hard_update()
    torch.testing.assert_close(target.network.state_dict(), online.state_dict(), rtol=0, atol=0)


def test_its_batch_statistics_are_its_own_until_it_is_updated():
    target = TargetModel(online := network())
    target(torch.randn(8, 3))
    assert (online[2].num_batches_tracked, target.network[2].num_batches_tracked) == (0, 1)
    assert not online[2].running_mean.any()


def test_it_starts_in_each_layers_mode_and_takes_no_gradient():
    (online := network())[2].eval()
    target = TargetModel(online)
    online.train()
    assert [layer.training for layer in target.network] == [True, True, False, True]
    assert not target(torch.randn(8, 3)).requires_grad
    assert all(weights.requires_grad for weights in online.parameters())


def test_a_network_whose_hook_has_run_can_be_copied_though_deepcopy_refuses_it():
    (online := network("spectral norm by a hook"))(x := torch.randn(8, 3))
    torch.testing.assert_close(TargetModel(online)(x), online(x))


def test_it_sees_observations_as_the_online_network_normalises_them():
    target = TargetModel(online := nn.Sequential(Normalizer(3), nn.Linear(3, 1)))
    online[0].update(x := 5 + 3 * torch.randn(50, 3))
    assert torch.equal(target(x), online(x))


def test_it_follows_a_layer_that_was_reset_by_replacing_it_and_refuses_one_that_was_added():
    target = TargetModel(online := network())
    online[0], online[2] = nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3)
    online(torch.randn(8, 3))
    target.polyak_update(1.0)
    torch.testing.assert_close(target.network.state_dict(), online.state_dict(), rtol=0, atol=0)
    online.append(nn.Linear(3, 3))
    with pytest.raises(ValueError, match="other layers or parameters"):
        target.hard_update()


def test_a_replicas_buffers_reach_the_shared_network_even_if_a_layer_replaces_them():
    online = network()
    replica = Replica(online, Adam(online.parameters(), 0.1), lambda: 0.1)
    loss = replica.network(torch.randn(8, 3)).sum()
    replica.network[2].running_var = torch.full((3,), 7.0)
    replica.minimize(loss)
    torch.testing.assert_close(replica.network.state_dict(), online.state_dict(), rtol=0, atol=0)
    assert (online[2].num_batches_tracked, online[2].running_var[0]) == (1, 7)


def test_its_state_is_the_copys_alone():
    target = TargetModel(online := network())
    assert [*target.state_dict()] == [f"network.{name}" for name in online.state_dict()]


def test_a_deep_copy_of_weights_in_an_optimisers_buffer_is_apart_from_them():
    optimizer, x = Adam((online := network("tied weights")).parameters(), 0.1), torch.randn(8, 3)
    twin, before = copy.deepcopy(online), online(x)
    optimizer.minimize(before.sum())
    assert torch.equal(twin(x), before)
    assert not torch.equal(online(x), before)


def test_a_replica_refuses_an_optimiser_of_other_parameters():
    online = network()
    with pytest.raises(ValueError, match="all of them and in order"):
        Replica(online, Adam(reversed([*online.parameters()]), 0.1), lambda: 0.1)
