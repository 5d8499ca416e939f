"""A scripted expert for MiniGrid's DoorKey, which plans on the whole grid."""

from collections import deque

import numpy as np

import rlcore
from rlcore.tasks import minigrid

LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))


def choose(world):
    """The first action of a shortest way to the key, then the door, then the goal."""
    door = next(cell for cell in world.grid.grid if cell and cell.type == "door")
    wanted, finish = (
        ("goal", FORWARD)
        if door.is_open
        else ("door", TOGGLE)
        if world.carrying
        else ("key", PICK_UP)
    )
    start = (*map(int, world.agent_pos), world.agent_dir)
    queue, seen = deque([(start, None)]), {start}
    while True:
        (x, y, facing), first = queue.popleft()
        ahead = x + MOVES[facing][0], y + MOVES[facing][1]
        cell = world.grid.get(*ahead)
        if cell and cell.type == wanted:
            return finish if first is None else first
        options = {FORWARD: (*ahead, facing)} if cell is None or cell.can_overlap() else {}
        options |= {LEFT: (x, y, (facing - 1) % 4), RIGHT: (x, y, (facing + 1) % 4)}
        for action, place in options.items():
            if place not in seen:
                seen.add(place)
                queue.append((place, action if first is None else first))


def demonstrations(count, task="DoorKey-8x8"):
    env = minigrid(task)
    with rlcore.make(env, seed=12345) as envs:
        collector = rlcore.Collector(lambda obs: np.array([choose(env.unwrapped)]), envs)
        return rlcore.datasets.from_episodes(collector.episodes(count), envs.spec)
