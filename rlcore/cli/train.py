"""`rlcore train`."""

import dataclasses
import json
from typing import Any

import rlcore
from rlcore.base.formatting import rounded
from rlcore.checkpoints.folder import RECORD
from rlcore.cli import launch, learner_flags
from rlcore.cli.common import stdout_kept_clear
from rlcore.errors import Error


@dataclasses.dataclass(kw_only=True)
class Arguments(learner_flags.NewRun):
    """Train a learner on an env: rlcore train LEARNER ENV [flags], or rlcore train --config FILE.

    LEARNER is ppo, dqn, r2d2, r2d3, sac, td3, td3vae, bc or iql, and `rlcore train LEARNER --help`
    adds its settings. ENV is a Gymnasium id, module:factory, or a C++ file.
    """

    seeds: int | None = None
    """Train this many runs, from --seed upwards. In --run-dir each has a folder, and is resumed."""


def main(args: list[str]) -> None:
    parsed, learner, env, settings = learner_flags.read(Arguments, args, "train")
    if parsed.seeds is not None:
        return _train_seeds(parsed, learner, env, settings)
    if parsed.jobs is not None:
        raise ValueError("--jobs is given, but without --seeds there is only one run")
    resuming = parsed.resume and parsed.run_dir and (parsed.run_dir / RECORD).exists()
    seed = 0 if parsed.seed is None and not resuming else parsed.seed
    settings |= {"seed": seed, "resume": parsed.resume, "init": parsed.init}
    launch.launch(parsed, learner, env, parsed.run_dir, **settings)


def _train_seeds(parsed: Any, learner: str, env: str, settings: dict[str, Any]) -> None:
    # Not above, or a single run and a mistyped flag would wait for all of that package.
    from rlcore.experiments.statistics import interquartile_mean

    own = {name: getattr(parsed, name) for name in ("seeds", "jobs", "run_dir", "init")}
    with stdout_kept_clear(), launch.saying_how_to_go_on(parsed.run_dir):
        given: dict[str, Any] = launch.arguments(parsed, env) | own | {"seed": parsed.seed or 0}
        results = rlcore.train_seeds(learner, **given, **settings)
    scored = {result.seed: result.score for result in results if result.score is not None}
    scores = list(scored.values())
    middle = float(interquartile_mean(scores)) if scores else None
    if parsed.json:
        names = ("seed", "score", "steps", "seconds", "error")
        runs = [{name: getattr(result, name) for name in names} for result in results]
        print(json.dumps({"score": middle, "runs": runs}))
    elif middle is not None:
        for result in (result for result in results if result.seed in scored):
            print(
                f"seed {result.seed}: score {rounded(scored[result.seed])}, "
                f"after {result.steps:,} steps in {rounded(result.seconds)} s"
            )
        print(
            f"score {rounded(middle)}, the interquartile mean of {len(scores)} "
            f"seed{'s' * (len(scores) > 1)} from {rounded(min(scores))} to {rounded(max(scores))}"
        )
    if failed := [str(result.seed) for result in results if result.seed not in scored]:
        raise Error(f"seed{'s' * (len(failed) > 1)} {', '.join(failed)} failed")
