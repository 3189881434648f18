"""Train PPO on CartPole, with a rollout buffer that is allocated from one step."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

import treetorch as tt

STEPS, ENVIRONMENTS = 64, 16
DISCOUNT, TRACE_DECAY, CLIP = 0.98, 0.9, 0.2


@dataclass
class Step:
    obs: dict[str, Tensor]
    action: Tensor
    log_prob: Tensor
    value: Tensor
    reward: Tensor
    terminated: Tensor
    ended: Tensor
    is_reset: Tensor  # the step after an episode's end only resets the environment
    advantage: Tensor | None = None  # known once the rollout is over


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, outputs)) for outputs in (2, 1)
        )

    def forward(self, obs):
        x = torch.cat([obs["cart"], obs["pole"]], -1)
        return Categorical(logits=self.actor(x)), 10 * self.critic(x).squeeze(-1)


def new_environment():
    box = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda x: {"cart": x[:2], "pole": x[2:]},
        gym.spaces.Dict(cart=box, pole=box),
    )


@torch.no_grad()
def play(agent, envs, returns):
    """Steps of all environments, without end. The return of each episode goes to `returns`."""
    obs, _ = envs.reset(seed=0)
    ended = np.zeros(ENVIRONMENTS, bool)
    while True:
        policy, value = agent(tt.from_numpy(obs))
        action, is_reset = policy.sample(), ended
        next_obs, reward, terminated, truncated, info = envs.step(action.numpy())
        ended = terminated | truncated
        if ended.any():
            returns.extend(info["episode"]["r"][ended])
        log_prob, reward = policy.log_prob(action), reward.astype(np.float32)
        yield Step(obs, action, log_prob, value, reward, terminated, ended, is_reset)
        obs = next_obs


def advantages(rollout):
    """The last step lends its value to the one before, and has no advantage of its own."""

    def go_back(later, step):
        advantage, value = later
        error = step.reward + DISCOUNT * value * ~step.terminated - step.value
        advantage = error + DISCOUNT * TRACE_DECAY * advantage * ~step.ended
        return (advantage, step.value), advantage

    steps = tt.index(rollout, slice(STEPS))
    return tt.func.scan(go_back, (0.0, rollout.value[STEPS]), steps, reverse=True)[1]


def loss(agent, batch):
    policy, value = agent(batch.obs)
    ratio = (policy.log_prob(batch.action) - batch.log_prob).exp()
    advantage = (batch.advantage - batch.advantage.mean()) / batch.advantage.std()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    return (value - batch.value - batch.advantage).square().mean() - gain.mean()


def main(updates=25):
    torch.manual_seed(0)
    envs = gym.vector.SyncVectorEnv([new_environment] * ENVIRONMENTS)
    agent, returns = Agent(), []
    optimizer = torch.optim.Adam(agent.parameters(), lr=3e-3)
    steps = play(agent, gym.wrappers.vector.RecordEpisodeStatistics(envs), returns)

    example = next(steps)
    example.advantage = example.value
    rollout = tt.allocate(example, STEPS + 1)  # each leaf is [time, environment, ...]
    for _ in range(updates):
        for time in range(STEPS + 1):
            tt.assign_(rollout, time, next(steps), partial=True)
        tt.assign_(rollout, slice(STEPS), {"advantage": advantages(rollout)}, partial=True)

        is_used = ~rollout.is_reset
        is_used[STEPS] = False
        transitions = tt.index(rollout, is_used)
        for _ in range(4):
            for batch in tt.iter_batches(transitions, 128, shuffle=True, drop_last=True):
                optimizer.zero_grad()
                loss(agent, batch).backward()
                optimizer.step()

    print(f"mean return of the first 30 episodes: {np.mean(returns[:30]):.0f}")
    print(f"mean return of the last 30 episodes: {np.mean(returns[-30:]):.0f}")


if __name__ == "__main__":
    main()
