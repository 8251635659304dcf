import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from harness import CNN, MLP, PPO, ActorCritic, InputError, Network, preset
from harness.algorithms.presets import PRESETS
from harness.envs.spaces import Spaces
from harness.nn.action_value import ActionValue
from harness.nn.agents.q_network import QNetwork
from harness.registry.config import classes_in, describe, rebuild
from harness.registry.notation import parse_assignments

VECTOR, THREE = spaces.Box(-1, 1, (4,)), spaces.Discrete(3)
LARGE = spaces.Box(0, 255, (32, 32, 3), np.uint8)
FLAT, MASKED = Spaces(VECTOR, THREE), Spaces(VECTOR, THREE, "action_masks()")


class Narrow(Network):
    """Its fields have the names of a stock network's methods."""

    width: int = 5
    head: int = 1

    def build(self, shape):
        return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), self.width), nn.BatchNorm1d(self.width))


def network_of(build, flat=False):
    class Given(Network):
        flatten = flat

        def build(self, shape):
            return build(shape)

    return Given()


def inputs_of(space, observation, flat=False):
    """The shape that `build` is told, and what its module then gets from an agent whose normaliser has moved."""
    seen = []

    class Spy(nn.Module):
        def forward(self, inputs):
            seen.append(inputs)
            return torch.zeros(len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs), 1)

    layout = Spaces(space, THREE)
    agent = ActorCritic(layout, network_of(lambda shape: seen.append(shape) or Spy(), flat))
    batch = torch.tensor(np.array([layout.encode(observation)], layout.observation_type))
    agent.observe(batch)
    agent.policy(batch)
    return seen[0], seen[-1]


def test_initial_weights():
    orthogonal, unit = MLP(hidden=(4,)).body(9)[0], MLP(init="unit-norm").head(9, 4, gain=0.01)
    torch.testing.assert_close(orthogonal.weight @ orthogonal.weight.T, 2 * torch.eye(4))
    torch.testing.assert_close(unit.weight.norm(dim=1), torch.full((4,), 0.01))
    assert not orthogonal.bias.any()
    assert not unit.bias.any()


def test_droqs_layers_are_in_its_order():
    layers = MLP(hidden=(8,), activation="relu", layer_norm=True, dropout=0.01).build((4,))
    assert list(map(type, layers)) == [nn.Linear, nn.Dropout, nn.LayerNorm, nn.ReLU]
    assert layers[1].p == 0.01


def test_residual_blocks_are_simbas():
    embed, block, last_norm = layers = MLP(hidden=(8,), activation="relu", residual_blocks=1).build((4,))
    norm, widen, _, narrow = block
    x = embed(inputs := torch.randn(2, 4))
    torch.testing.assert_close(layers(inputs), last_norm(x + narrow(widen(norm(x)).relu())))
    assert (widen.out_features, type(norm), type(last_norm)) == (32, nn.LayerNorm, nn.LayerNorm)


def test_a_subclass_with_its_own_dropout_does_not_get_the_stock_one_too():
    class OwnLayers(MLP):
        dropout: float = 0.0

        def body(self, inputs):
            return super().body(inputs).append(nn.Dropout(self.dropout))

    class OtherDefault(MLP):
        dropout: float = 0.5

    for network in (OwnLayers(hidden=4), OwnLayers(hidden=4, dropout=0.5), OtherDefault(hidden=4)):
        assert [one.p for one in network.build((4,)) if isinstance(one, nn.Dropout)] == [network.dropout]


def test_a_subclasss_own_whole_makes_policies_and_critics():
    class Bounded(MLP):
        def whole(self, inputs, outputs, gain=1):
            return super().whole(inputs, outputs, gain).append(nn.Softsign())

    for module in (Bounded().with_head(FLAT, 2), ActionValue(FLAT, Bounded()).layers):
        assert (len(module), type(module[-1])) == (6, nn.Softsign)


def test_stored_policies_keep_their_names():
    def names(module):
        return [name.removesuffix(".weight") for name in module.state_dict() if name.endswith("weight")]

    images, cnn = Spaces(LARGE, THREE), CNN(convolutions=((2, 8, 8),))
    assert names(ActorCritic(images, cnn, shared=True)) == [
        "policy_body.0",
        "policy_body.3",
        "policy_head",
        "value_head",
    ]
    assert names(QNetwork(FLAT, MLP(), dueling=True)) == ["trunk.0", "actions.0", "actions.2", "state.0", "state.2"]
    assert names(ActionValue(FLAT, MLP())) == ["layers.0", "layers.2", "layers.4"]


def test_finding_the_width_leaves_no_trace():
    class AlwaysNoisy(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    layers = nn.Sequential(nn.Linear(4, 7), AlwaysNoisy(), nn.BatchNorm1d(7), nn.Dropout().eval())
    before = torch.get_rng_state()
    assert network_of(lambda shape: layers).feature_extractor(FLAT) == (layers, 7)
    assert torch.equal(torch.get_rng_state(), before)
    assert (layers[2].num_batches_tracked, layers[2].training, layers[3].training) == (0, True, False)


def test_lazy_layers_get_weights_of_their_own():
    first, second = (network_of(lambda shape: nn.LazyLinear(3)).feature_extractor(FLAT)[0] for _ in "12")
    assert not torch.equal(first.weight, second.weight)


def test_a_hook_on_the_whole_network_sees_its_features_and_not_the_head():
    layers = nn.Sequential(nn.Linear(4, 7))
    layers.register_forward_hook(lambda module, inputs, features: torch.zeros(len(features), 7))
    assert network_of(lambda shape: layers).with_head(MASKED, 2)(torch.ones(1, 7)).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("build", "space", "message"),
    [
        (lambda shape: nn.Linear(5, 2), VECTOR, r"Given.build\(\(4,\)\) gave a module that failed.*shapes cannot be"),
        (lambda shape: [nn.Linear(4, 2)], VECTOR, "returned a list"),
        (lambda shape: nn.GRU(4, 2), VECTOR, r"float32 of shape \(3, n\), and not tuple"),
        (lambda shape: nn.Conv2d(3, 2, 31), LARGE, r"not torch.float32 of shape \(3, 2, 2, 2\)"),
        (lambda shape: nn.Linear(shape[0], 2), spaces.Dict(a=VECTOR), "test_networks.py, line.*flatten = True"),
    ],
)
def test_a_faulty_network_is_refused_with_the_cause(build, space, message):
    with pytest.raises(InputError, match=message):
        network_of(build).feature_extractor(Spaces(space, THREE))


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize("name", ["with_head", "flatten"])
def test_a_field_may_not_hide_what_agents_use(name):
    with pytest.raises(InputError, match=f"Bad.{name} would hide"):
        type("Bad", (Narrow,), {"__annotations__": {name: bool}, name: True, "__module__": __name__})


def test_a_network_is_a_config_like_any_other():
    config = PPO().replace(parse_assignments(["network=Narrow(head=2)", "network.width=9"]))
    assert rebuild(describe(config), classes_in(config)) == config == PPO(network=Narrow(width=9, head=2))
    assert describe(MLP(dropout=0, residual_blocks=0), for_key=True).keys() == {"class", "hidden", "activation", "init"}


@pytest.mark.parametrize("network", [Narrow(), MLP(hidden=(4,), residual_blocks=1)], ids=["own", "residual"])
def test_every_preset_takes_any_network(network):
    for name in PRESETS:
        config = preset(name).replace(network=network)
        actions = spaces.Box(-1, 1, (2,)) if "continuous" in config.supports else THREE
        for observations in (VECTOR, spaces.Box(0, 1, (3, 3), bool)):
            agent = config.checked_agent(Spaces(observations, actions))
            assert any(isinstance(layer, nn.BatchNorm1d | nn.LayerNorm) for layer in agent.modules()), name


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "axes", "scale"),
    [
        ((7, 7, 3), np.uint8, 255, (2, 0, 1), 1 / 255),
        ((7, 7, 3), np.uint8, 10, (2, 0, 1), 1),
        ((10, 10, 10), bool, 1, (2, 0, 1), 1),
        ((8, 8, 20), np.float32, 255, (2, 0, 1), 1),
        ((17, 9, 9), np.float32, 1, (0, 1, 2), 1),
        ((2, 6, 7), np.float32, 1, (0, 1, 2), 1),
        ((6, 7, 2), np.float32, 1, (2, 0, 1), 1),
        ((100, 50), np.float32, 1, (2, 0, 1), 1),
        ((32, 40, 3), np.uint8, 255, (2, 0, 1), 1 / 255),
    ],
)
def test_an_image_arrives_with_its_channels_first_and_is_not_standardised(shape, dtype, high, axes, scale):
    space = spaces.Box(0, high, shape, dtype, seed=0)
    told, given = inputs_of(space, image := space.sample())
    expected = torch.tensor(np.atleast_3d(image).transpose(axes) * scale, dtype=torch.float32)
    assert (told, given.is_contiguous()) == (expected.shape, True)
    torch.testing.assert_close(given[0], expected)


def test_a_dict_arrives_as_a_dict_unless_it_is_flattened():
    space = spaces.Dict(camera=LARGE, body=spaces.Dict(speed=VECTOR, gear=spaces.Tuple([THREE, THREE])), seed=0)
    told, given = inputs_of(space, observation := space.sample())
    assert told == {"camera": (3, 32, 32), "body/speed": (4,), "body/gear": (6,)}
    torch.testing.assert_close(given["camera"][0], torch.tensor(observation["camera"]).permute(2, 0, 1) / 255)
    assert given["body/speed"].abs().max() < 0.2 < abs(observation["body"]["speed"]).max()  # less its own mean
    assert inputs_of(space, observation, flat=True)[0] == (3082,)


def test_a_cnn_sees_the_vector_beside_its_image():
    layout = Spaces(spaces.Dict(camera=spaces.MultiBinary([5, 5]), speed=VECTOR), THREE)
    module, width = CNN(convolutions=((2, 3, 2),), hidden=()).feature_extractor(layout)
    batch = torch.rand(2, 29)
    assert width == 2 * 2 * 2 + 4
    assert torch.equal(module(batch)[:, -4:], batch[:, -4:])


def test_batch_norm_on_large_images_sees_the_whole_batch():
    module, _ = Narrow().feature_extractor(Spaces(LARGE, THREE))
    images, norm = torch.randint(256, (100, 3, 32, 32), dtype=torch.uint8), module[2]
    for count, module.device in enumerate(("cpu", "cpu:0"), 1):
        module(images)
        assert norm.num_batches_tracked == count


def test_frozen_layers_are_no_parameters_to_learn():
    agent = ActorCritic(FLAT, MLP(hidden=(4,)))
    agent.policy_body.requires_grad_(False)
    assert list(map(id, agent.policy_parameters())) == list(map(id, agent.policy_head.parameters()))


def test_networks_do_not_see_the_mask_and_the_normaliser_leaves_it():
    agent, critic = ActorCritic(MASKED, MLP(), observation_clip=0.1), ActionValue(MASKED, MLP())
    batch = torch.tensor([[1.0, 2, 3, 4, 1, 0, 1], [1, 2, 3, 4, 0, 0, 1]])
    agent.observe(batch)
    assert torch.equal(agent.normalizer(batch)[:, 4:], batch[:, 4:])
    for values in (agent.value(batch), critic(batch, torch.full((2, 1), 2.0))):
        torch.testing.assert_close(*values)
    assert (agent.policy(batch).log_probs.exp() > 0).tolist() == [[True, False, True], [False, False, True]]


def test_a_dueling_networks_values_do_not_shift_with_the_mask():
    agent = QNetwork(MASKED, MLP(hidden=()), dueling=True)
    with torch.no_grad():
        agent.actions[0].bias.copy_(torch.tensor([1.0, 50, 3]))
        agent.state[0].bias.fill_(10)
    batch = torch.tensor([[0.0, 0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 0, 0, 0]])
    q = agent(batch)
    assert (q[0, ::2].tolist(), q[0].argmax(), agent.mean_over_actions(q, batch)[0]) == ([-7, -5], 2, -6)
    assert 0 * q[1].max() == 0  # as a termination multiplies it


def test_a_critic_takes_each_axis_of_a_multi_discrete_action_one_hot():
    critic = ActionValue(Spaces(VECTOR, spaces.MultiDiscrete([2, 3])), Narrow()).eval()
    state = torch.randn(1, 4)
    assert critic(state, torch.tensor([[1.0, 0]])) == critic.of_vector(state, torch.tensor([[0.0, 1, 1, 0, 0]]))


def test_on_images_the_action_joins_before_a_hidden_layer():
    """Without one, Q(s, a) would be f(s) + g(a), and the best action the same in every state."""
    critic = ActionValue(Spaces(LARGE, spaces.Box(-1, 1, (1,))), Narrow())
    action = torch.zeros(2, 1, requires_grad=True)
    slopes = torch.autograd.grad(critic(torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8), action).sum(), action)[0]
    assert not torch.isclose(*slopes)
