import numpy as np
import pytest

from harness.trainers.episodes import Episodes


@pytest.mark.parametrize("envs", [128, 1024])
def test_the_last_hundred_of_episodes_that_end_together_are_a_fair_sample(envs):
    returns = np.linspace(0, 1, envs)
    events = [{"event": "began", "env": env, "step": 0} for env in range(envs)]
    for env, total in enumerate(returns):
        episode = {"step": 9 * envs + env + 1, "own_step": 10, "length": 10, "total_reward": total, "reading": None}
        events.append({"event": "episode", "env": env, **episode})
    counted = [episode["total_reward"] for episode in Episodes(events, 10 * envs).counted]
    assert sorted(counted) == returns.tolist()
    assert np.mean(counted[-100:]) == pytest.approx(0.5, abs=0.015)
