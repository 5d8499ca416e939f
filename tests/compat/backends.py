"""Three CartPoles on each backend, from the `make` fixture."""

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv


def cartpole():
    return gymnasium.make("CartPole-v1")


BACKENDS = {
    "twin": lambda make: make("CartPole-v1", 3),
    "in_process": lambda make: make(cartpole, 3, workers=0),
    "workers": lambda make: make(cartpole, 3, workers=2),
    "sync": lambda make: make(SyncVectorEnv([cartpole] * 3, autoreset_mode="SameStep")),
    "async": lambda make: make(AsyncVectorEnv([cartpole] * 3, autoreset_mode="SameStep")),
}
