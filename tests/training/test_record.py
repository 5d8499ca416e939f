"""A run's env and data are rebuilt exactly, or asked for by name and checked."""

import argparse
import functools
import json
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import rlcore
from rlcore.experiments import plots
from rlcore.training.record import RunRecord
from tests.toys import Counter
from tests.training.helpers import Cue, Doubled, contents, train

CUE, DOUBLED = "tests.training.helpers:Cue", "tests.training.helpers:Doubled"


class OtherCue(Cue):
    pass


def closing_over(pay):
    def make():
        return Cue(pay=pay)

    return make


def reading_attribute(args):
    return lambda: Cue(pay=args.pay)


def reading_key(config):
    return lambda: Cue(pay=config["pay"])


def with_table(table):
    return lambda: Cue(pay=float(table.mean() > -1))


def scaled(factor):
    return lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: factor * reward)


class Settings:
    def __init__(self, pay, steps=0):
        self.pay, self.steps, self.note = pay, steps, str(steps)

    def make(self):
        return Cue(pay=self.pay)


def from_settings(settings):
    return Cue(pay=settings.pay)


def through_a_helper(settings):
    def helper():
        return from_settings(settings)

    def make():
        return Doubled(helper())

    return make


def class_reading(args):
    class Reading(Cue):
        def __init__(self):
            super().__init__(pay=args.pay)

    return Reading


def encoder(activation):
    return lambda: torch.nn.Sequential(torch.nn.Embedding(2, 4), activation())


def vector(*wrappers):
    env = gymnasium.vector.SyncVectorEnv([Cue] * 4, autoreset_mode="SameStep")
    return functools.reduce(lambda inner, wrapper: wrapper(inner, 0, 0.5), wrappers, env)


DIFFERENT = {
    "helper": (*({"env": through_a_helper(Settings(pay))} for pay in (1, 2)), r"settings\.pay"),
    "method": (*({"env": Settings(pay).make} for pay in (1, 2)), r"self\.pay"),
    "args": (*({"env": class_reading(argparse.Namespace(pay=p))} for p in (1, 2)), r"args\.pay"),
    "object": (
        *({"env": from_settings, "env_kwargs": {"settings": Settings(pay)}} for pay in (1, 2)),
        "settings",
    ),
    "operator": ({"env": lambda x=2: Cue(pay=x * 2)}, {"env": lambda x=2: Cue(pay=x / 2)}, "code"),
    "net": ({"net": encoder(torch.nn.ReLU)}, {"net": encoder(torch.nn.Tanh)}, "net's activation"),
    "vector": ({"env": vector()}, {"env": vector(gymnasium.wrappers.vector.ClipReward)}, "ClipRe"),
    "class": ({}, {"env": OtherCue}, "env is .*OtherCue, but the run has .*:Cue"),
    "keyword": (
        {"env_kwargs": {"pay": 2}},
        {"env_kwargs": {"pay": 3}},
        r"\['pay'\] is 3, but .* 2",
    ),
    "new keyword": ({}, {"env_kwargs": {"pay": 3}}, r"\['pay'\] is 3, but the run has none"),
    "closure": ({"env": closing_over(1)}, {"env": closing_over(2)}, "env's pay is not what"),
    "array": ({"env": with_table(np.zeros(999))}, {"env": with_table(np.eye(999)[500])}, "table"),
    "lambda": ({"env": lambda: Cue(10, True)}, {"env": lambda: Cue(10, False)}, "code"),
    "default": ({"env": lambda x=1: Cue(pay=x)}, {"env": lambda x=2: Cue(pay=x)}, "env's x"),
    "partial": (
        *({"env": functools.partial(Cue, pay=pay)} for pay in (1, 2)),
        "env's pay is 2, but the run has 1",
    ),
    "instance": ({"env": Cue(pay=1)}, {"env": Cue(pay=2)}, "pay is 2, but the run has 1"),
    "no wrapper": ({"wrappers": [Doubled]}, {}, r"wrappers\[0\] is not given, but .*Doubled"),
    "wrapper's value": ({"wrappers": scaled(2)}, {"wrappers": scaled(3)}, "factor"),
    "eval_env": ({"eval_env": Cue}, {"eval_env": OtherCue}, "in eval_env, env is"),
    "no eval_env": ({"eval_env": Cue}, {}, "eval_env is not given"),
    "one env": (*({"env_kwargs": [{}, {}, {}, {"pay": p}]} for p in (1, 2)), "env 3: env_kwargs"),
}


@pytest.mark.parametrize(("first", "second", "message"), DIFFERENT.values(), ids=DIFFERENT)
def test_a_difference_is_refused_by_name_unless_accepted(first, second, message, tmp_path):
    train(folder=tmp_path, steps=100, **first)
    train(folder=tmp_path, steps=200, **first)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{message}.*accept_changes"):
        train(folder=tmp_path, steps=300, **second)
    assert contents(tmp_path) == before
    train(folder=tmp_path, steps=300, accept_changes=True, **second)
    train(folder=tmp_path, steps=400, **second)
    assert [change["steps"] for change in RunRecord.read(tmp_path).changes] == [200]


def test_scores_from_before_an_accepted_change_do_not_compete(tmp_path):
    assert train(folder=tmp_path, entropy_weight=0.2).score == 10
    changed = {
        "entropy_weight": 0.2,
        "env_kwargs": {"flip": True, "pay": 0.5},
        "accept_changes": True,
    }
    assert train(folder=tmp_path, steps=2500, **changed).score == 5


def test_what_does_not_define_the_env_does_not_block_a_resume(tmp_path):
    made, count = [], 0

    def counting():
        nonlocal count
        count += 1
        made.append(count)
        return Cue()

    pairs = [
        (counting, counting),
        (Cue, CUE),
        tuple(through_a_helper(Settings(1, steps)) for steps in (1, 2)),
        tuple(functools.partial(from_settings, Settings(1, steps)) for steps in (1, 2)),
        tuple(Settings(1, steps).make for steps in (1, 2)),
        (lambda: Cue(), CUE),
        tuple(reading_attribute(argparse.Namespace(pay=1, steps=n)) for n in (1, 2)),
        tuple(reading_key({"pay": 1, "resume": flag}) for flag in (False, True)),
    ]
    for at, (first, second) in enumerate(pairs):
        train(first, tmp_path / str(at), 100)
        assert train(second, tmp_path / str(at), 200).steps == 200
        assert train(first, tmp_path / str(at), 300).steps == 300


def test_any_value_can_be_closed_over(tmp_path):
    graph = [{} for _ in range(30)]
    for node in graph:
        node["neighbours"] = graph[:]
    odd = graph, torch.ones(99, dtype=torch.bfloat16), torch.eye(9).to_sparse(), object()
    for steps in (100, 200):
        assert train(lambda: Cue(pay=len(odd)), tmp_path, steps).steps == steps


def test_an_async_vector_env_trains_and_resumes(tmp_path):
    for steps in (100, 800):
        env = gymnasium.vector.AsyncVectorEnv([Cue] * 4, context="spawn", autoreset_mode="SameStep")
        run = train(env, tmp_path, steps)
    assert run.score == 10


def test_an_edit_to_an_envs_code_does_not_block_a_resume(run_script):
    source = """
        from tests.training.helpers import Cue, train
        class Mine(Cue):
            def __init__(self, pay={pay}):
                super().__init__(pay=pay)
        def make():
            return Mine({pay})
        print(train(Mine, "a", {pay}00).steps, train(make, "b", {pay}00).steps)
    """
    assert [run_script(source.format(pay=pay)) for pay in (1, 2)] == ["100 100\n", "200 200\n"]


def test_a_secret_that_a_factory_closes_over_is_not_written(tmp_path):
    token = "hunter2-hunter2"
    train(lambda: Cue(pay=len(token)), tmp_path, 100)
    assert not any(token.encode() in data for data in contents(tmp_path).values() if data)


def test_attributes_are_rebuilt_and_checked(make, tmp_path, command):
    def pendulums(**attributes):
        envs = make("Pendulum-v1", 4)
        for name, value in attributes.items():
            envs.set_attr(name, value)
        return envs

    def evaluated(line=""):
        return json.loads(command(f"eval run --json {line}"))["score"]

    train(pendulums(g=1.0), "run", 100)
    on_the_moon = rlcore.evaluate(rlcore.load("run"), pendulums(g=1.0), 1000, seed=1).mean
    assert evaluated() == pytest.approx(on_the_moon, rel=0.15)
    assert evaluated() != evaluated('--env-kwargs {"g":10}')
    with pytest.raises(ValueError, match="the attribute 'g' is 25, but the run has 1"):
        train(pendulums(g=25.0), "run", 200)
    train(envs := pendulums(), "run", 200)
    assert envs.get_attr("g") == [1] * 4
    command("resume run --steps 300 --quiet")
    train(envs := pendulums(g=25.0), "run", 400, accept_changes=True)
    assert envs.get_attr("g") == [25] * 4
    train(envs := pendulums(), "run", 500)
    assert envs.get_attr("g") == [25] * 4


def test_the_commands_rebuild_keywords_and_ask_for_wrappers(command):
    kwargs = {"pay": 0, "bonus": np.float32(3), "length": 4}
    train(Cue, "run", 100, env_kwargs=kwargs, wrappers=[Doubled], info_keys=["level"])
    for name in ("eval", "record", "resume"):
        with pytest.raises(SystemExit, match=f"again: --env {CUE} --wrappers {DOUBLED}"):
            command(f"{name} run")
    for name in ("eval run", "resume run --quiet --steps 200"):
        assert json.loads(command(f"{name} --env {CUE} --wrappers {DOUBLED} --json"))["score"] == 24
    with pytest.raises(SystemExit, match=r"env is .*OtherCue"):
        command(f"eval run --env {__name__}:OtherCue --wrappers {DOUBLED}")
    assert json.loads(command(f"eval run --env {CUE} --accept-changes --json"))["score"] == 12


def test_a_lambdas_env_is_recognised_on_the_command_line(command):
    train(lambda: gymnasium.make("Pendulum-v1", g=1.0), "run", 100, eval_every=0)
    with pytest.raises(SystemExit, match="keywords is none, but the run has g"):
        command("eval run --env Pendulum-v1")
    with pytest.raises(SystemExit, match="g is 2, but the run has 1"):
        command('resume run --env Pendulum-v1 --env-kwargs {"g":2}')
    command('resume run --env Pendulum-v1 --env-kwargs {"g":1} --steps 200 --quiet')


def test_the_command_line_takes_what_make_takes(command):
    flags = f"--wrappers {DOUBLED} --info-keys level --workers 1 --step-timeout 30 --restarts 2"
    command(f"train PPO {CUE} {flags} --steps 1e2 --run-dir run --quiet")
    command(f"resume run --env {CUE} --wrappers {DOUBLED} --steps 3_000 --quiet")
    options = RunRecord.read("run").env.options
    assert [options[name] for name in ("workers", "step_timeout", "restarts")] == [1, 30, 2]
    assert list(options["info_keys"]) == ["level"]


def test_other_data_of_the_same_length_is_refused(make, tmp_path):
    def data(seed):
        envs = make(Cue, 2, workers=0, seed=seed)
        return rlcore.datasets.from_episodes(rlcore.Collector(None, envs).episodes(4), envs.spec)

    options = {"steps": 80, "resume": True, "quiet": True, "hidden": (4,)}
    for name, given in (
        ("bc", lambda d: {"env": d}),
        ("r2d3", lambda d: {"env": Cue(), "demos": d}),
    ):
        for _ in range(2):
            rlcore.train(name, **given(data(0)), run_dir=tmp_path / name, **options)
        with pytest.raises(ValueError, match=r"(the dataset|demos) is not what the run has"):
            rlcore.train(name, **given(data(1)), run_dir=tmp_path / name, **options)


def test_a_dataset_with_inferred_spaces_trains_for_an_env(tmp_path):
    obs = np.random.default_rng(0).uniform(-0.2, 0.2, (500, 4)).astype(np.float32)
    arrays = {"observations": obs, "actions": (obs[:, 2] + obs[:, 3] > 0).astype(int)}
    arrays |= {"rewards": np.ones(500), "terminals": np.arange(500) % 50 == 49}
    np.savez(tmp_path / "data.npz", **arrays)
    for data in (rlcore.datasets.from_arrays(arrays), tmp_path / "data.npz"):
        run = rlcore.train("bc", data, eval_env="CartPole-v1", steps=20_000, seed=0, quiet=True)
        assert run.score > 100


def test_plot_tells_settings_apart_and_invents_no_point(make, tmp_path):
    for gravity in (1, 5):
        for seed, steps in ((0, 200), (1, 600)):
            (envs := make("Pendulum-v1", 4)).set_attr("g", gravity)
            train(envs, tmp_path / f"{gravity}-{seed}", steps, seed=seed, eval_every=100)
    longest = train(make("Pendulum-v1", 4), tmp_path / "1-1", 600, seed=1, eval_every=100)
    (axes,) = plots.draw(tuple(sorted(tmp_path.iterdir())), "steps", "evaluation").axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        f"ppo on Pendulum-v1, g={gravity}, 2 seeds" for gravity in (1, 5)
    ]
    assert axes.lines[0].get_xydata()[-1].tolist() == [600, longest.history[-1]["evaluation"]]


def clipped_game():
    env = gymnasium.wrappers.RecordEpisodeStatistics(Counter(length=4, reward=25.0))
    return gymnasium.wrappers.ClipReward(env, -1, 1)


class Shaded(Counter):
    def __init__(self, render_mode=None):
        super().__init__(length=4)
        self.render_mode = render_mode

    def render(self):
        return np.full((16, 16, 3), 50 * self.count, np.uint8)


def test_record_gives_the_games_score_and_the_film_its_end(command):
    train(clipped_game, "game", 100)
    assert "mean return 100.0" in command(f"record game --env {__name__}:clipped_game --workers 0")
    train(Shaded, "film", 100)
    command(f"eval film --env {__name__}:Shaded --episodes 1 --video film.mp4")
    assert [round(frame.mean() / 50) for frame in imageio.mimread("film.mp4")] == [0, 1, 2, 3, 4]


def test_the_commands_cut_an_episode_that_never_ends(command):
    train(Cue, "run", 100, env_kwargs={"length": -1}, eval_max_length=40)
    assert command(f"eval run --env {CUE} --episodes 3").endswith("3 episodes, 3 cut short\n")
    assert "12 episodes (480 steps)" in command(f"record run --env {CUE} --episodes 12")
    episodes = list(rlcore.ReplayBuffer.load(Path("episodes.replay")).episodes())
    assert [episode.truncated[-1] for episode in episodes] == [True] * 12
