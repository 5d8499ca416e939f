"""Small PettingZoo envs whose every step is known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Toy:
    render_mode = None
    seen, choices = spaces.Discrete(100), spaces.Discrete(2)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices


class Shifts(Toy, ParallelEnv):
    """Four steps. An agent sees and is paid its number plus the time.

    `early` terminates at time 2, `late` joins at time 1, and the others are cut off at time 4.
    """

    metadata = {"name": "shifts"}
    possible_agents = ("always", "early", "late")
    NUMBERS = {"always": 10, "early": 20, "late": 30}

    def __init__(self, crash_at=None):
        self.crash_at, self.steps = crash_at, 0

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["always", "early"]
        return {agent: self.NUMBERS[agent] for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps == self.crash_at:
            raise RuntimeError("crashed")
        present = self.agents + ["late"] * (self.time == 1)
        obs = {agent: self.NUMBERS[agent] + self.time for agent in present}
        ended = {agent: (agent, self.time) == ("early", 2) for agent in present}
        cut = dict.fromkeys(present, self.time == 4)
        self.agents = [agent for agent in present if not (ended[agent] or cut[agent])]
        rewards = {agent: obs[agent] * (agent in actions) for agent in present}
        return obs, rewards, ended, cut, {agent: {"time": self.time} for agent in present}


class Turns(Toy, AECEnv):
    """The moves are a, b, b, a, and then it is over. Move t pays t to a and -10 t to b.

    It shows each agent its number plus the time, in one array that it writes over.
    """

    metadata = {"name": "turns"}
    possible_agents, ORDER = ["a", "b"], "abba"
    seen = spaces.Box(0, 99, (1,))

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, ["a", "b"], "a"
        self.rewards, self._cumulative_rewards = ({"a": 0, "b": 0} for _ in range(2))
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.infos, self.shown = {"a": {}, "b": {}}, np.zeros(1, np.float32)

    def observe(self, agent):
        self.shown[0] = {"a": 10, "b": 20}[agent] + self.time
        return self.shown

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        self.time += 1
        self.rewards = {"a": self.time, "b": -10 * self.time}
        self._accumulate_rewards()
        if self.time == len(self.ORDER):
            self.terminations = {"a": True, "b": True}
        self.agent_selection = self.ORDER[self.time % len(self.ORDER)]


class Nim(Turns):
    """Take 1 to 3 of the sticks; the last wins. The mask is in the info; to cheat is an error."""

    metadata = {"name": "nim", "render_fps": 2}
    seen, choices = spaces.Discrete(10), spaces.Discrete(3)

    def __init__(self, sticks=9, render_mode=None):
        self.sticks, self.render_mode = sticks, render_mode

    def reset(self, seed=None, options=None):
        super().reset()
        self._leave(self.sticks)

    def observe(self, agent):
        return np.int64(self.left)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.left
        self.agent_selection = other = "b" if mover == "a" else "a"
        self._leave(self.left - action - 1)
        if not self.left:
            self.rewards, self.terminations = {mover: 1, other: -1}, {"a": True, "b": True}
            self._accumulate_rewards()

    def render(self):
        return np.full((16, 16, 3), 20 * self.left, np.uint8)

    def close(self):
        self.agents = []

    def _leave(self, left):
        self.left = left
        self.infos = {name: {"action_mask": np.int8(np.arange(3) < left)} for name in "ab"}


class Cues(Toy, ParallelEnv):
    """Each agent is shown a cue, then nothing, and is paid 1 for naming it on its last step.

    Agent 0 has two steps and agent 1 three. With `differ`, agent 1 has three choices and is paid
    for the last one or the first. The state is both cues.
    """

    metadata = {"name": "cues"}
    possible_agents, seen = [0, 1], spaces.Discrete(3)
    MORE_CHOICES = spaces.Discrete(3)

    def __init__(self, differ=False, blind=True):
        self.differ, self.blind = differ, blind

    def action_space(self, agent):
        return self.MORE_CHOICES if self.differ and agent else self.choices

    def reset(self, seed=None, options=None):
        self.rng = (
            np.random.default_rng(seed)
            if seed is not None or not hasattr(self, "rng")
            else self.rng
        )
        self.time, self.agents, self.cues = 0, [0, 1], self.rng.integers(2, size=2)
        return dict(enumerate(self.cues + 1)), {0: {}, 1: {}}

    def state(self):
        return np.float32(self.cues)

    def step(self, actions):
        self.time += 1
        ended = {agent: self.time == 2 + agent for agent in self.agents}
        wanted = self.cues * [1, 1 + self.differ]
        rewards = {
            agent: float(ended[agent] and actions[agent] == wanted[agent]) for agent in ended
        }
        obs = {agent: 0 if self.blind else self.cues[agent] + 1 for agent in ended}
        self.agents = [agent for agent in ended if not ended[agent]]
        return obs, rewards, ended, dict.fromkeys(ended, False), {agent: {} for agent in ended}


class Pennies(Toy, ParallelEnv):
    """One round of matching pennies: zero-sum, with both acting together."""

    metadata, possible_agents = {"name": "pennies"}, ["even", "odd"]

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return {"even": 0, "odd": 1}, {}

    def step(self, actions):
        won, self.agents = 1 if actions["even"] == actions["odd"] else -1, []
        ended = dict.fromkeys(actions, True)
        return dict.fromkeys(actions, 2), {"even": won, "odd": -won}, ended, {}, {}
