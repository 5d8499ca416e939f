"""A shop that buys stock at changing prices: a jit env with a Dict, a mask and a table.

rlcore train ppo examples.inventory:Inventory
"""

import numpy as np
from gymnasium import spaces

SHELF, CRATE, WEEK = 20, 4, 7


class Inventory:
    """An action orders 0 to 3 crates at the day's price, if they fit. Each sale pays 2."""

    observation_space = spaces.Dict(
        {
            "stock": spaces.Box(0, SHELF, (1,)),
            "prices": spaces.Box(0, 10, (3,)),
            "weekday": spaces.Discrete(WEEK),
            "action_mask": spaces.MultiBinary(4),
        }
    )
    action_space = spaces.Discrete(4)
    state = np.dtype([("stock", "i8"), ("day", "i8"), ("sold", "i8")])
    info = np.dtype([("sold", "i8")])
    parameters = {"holding_cost": 0.05, "prices": 1 + 0.6 * np.sin(np.arange(365) / 3)}
    time_limit = 100

    @staticmethod
    def reset(state, rng, params):
        state["day"] = rng.below(len(params.prices))

    @staticmethod
    def step(state, action, rng, params):
        bought = min(CRATE * action, SHELF - state["stock"])
        cost = bought * params.prices[state["day"] % len(params.prices)]
        demand = int(max(rng.normal(6 if state["day"] % WEEK > 4 else 3, 1.5), 0))
        state["sold"] = min(demand, state["stock"] + bought)
        state["stock"] += bought - state["sold"]
        state["day"] += 1
        return 2 * state["sold"] - cost - params.holding_cost * state["stock"], False

    @staticmethod
    def observe(state, obs, params):
        obs["stock"][0], obs["weekday"] = state["stock"], state["day"] % WEEK
        for ago in range(3):
            obs["prices"][ago] = params.prices[(state["day"] - ago) % len(params.prices)]
        for crates in range(4):
            obs["action_mask"][crates] = state["stock"] + CRATE * crates <= SHELF

    @staticmethod
    def inform(state, info):
        info["sold"] = state["sold"]

    @staticmethod
    def render(state):
        picture = np.full((16, 8 * SHELF, 3), 255, np.uint8)
        picture[:, : 8 * state["stock"]] = 40, 110, 190
        return picture
