"""What rlcore calls the settings that other libraries name differently."""

from collections.abc import Callable, Collection

_EQUIVALENTS = {
    "steps": "total_timesteps timesteps total_steps num_timesteps max_steps",
    "num_envs": "n_envs",
    "horizon": "n_steps num_steps rollout_steps",
    "epochs": "n_epochs update_epochs num_epochs",
    "lr": "learning_rate",
    "hidden": "net_arch policy_kwargs hidden_sizes hidden_size",
    "activation": "activation_fn",
    "lam": "gae_lambda",
    "clip": "clip_range clip_coef eps_clip",
    "entropy_weight": "ent_coef entropy_coef",
    "initial_temperature": "ent_coef entropy_coef",
    "temperature": "ent_coef",
    "value_clip": "clip_range_vf",
    "critic_lr": "q_lr",
    "value_weight": "vf_coef",
    "gamma": "discount discount_factor",
    "batch_size": "minibatch_size",
    "capacity": "buffer_size",
    "warm_up": "learning_starts",
    "steps_per_update": "train_freq gradient_steps train_frequency",
    "target_period": "target_update_interval target_update_freq target_network_frequency",
    "n_step": "n_steps estimation_step",
    "epsilon_start": "exploration_initial_eps",
    "epsilon_end": "exploration_final_eps",
    "epsilon_steps": "exploration_fraction",
    "exploration_noise": "action_noise",
    "target_noise": "target_policy_noise",
    "noise_clip": "target_noise_clip",
    "eval_every": "eval_freq",
    "eval_episodes": "n_eval_episodes",
    "net": "features_extractor_class",
    "callbacks": "callback",
    "quiet": "verbose",
    "tensorboard": "tensorboard_log",
}
_ARGUMENTS_OF_TRAIN = {"steps", "net", "callbacks", "quiet", "tensorboard"}
_OTHER_UNITS = {
    "steps_per_update": "transitions over all envs for each gradient step",
    "target_period": "counted in updates",
    "epsilon_steps": "counted in steps",
    "hidden": "the widths of the hidden layers",
    "initial_temperature": "the first weight of entropy, which is then learned",
}


def hint(name: str, settings: Collection[str], spell: Callable[[str], str] = repr) -> str | None:
    """What to write in place of `name`, for a learner that has these settings."""
    if name == "alpha" and "priority_exponent" in settings:
        return (
            f"for the weight of entropy it is {spell('temperature')} or, to go on learning it, "
            f"{spell('initial_temperature')}; for prioritized replay {spell('priority_exponent')}"
        )
    if name == "seeds" and spell is repr:
        return "several seeds are trained by rlcore.train_seeds"
    available = {*settings, *_ARGUMENTS_OF_TRAIN}
    found = [
        spell(ours) + (f" ({_OTHER_UNITS[ours]})" if ours in _OTHER_UNITS else "")
        for ours, theirs in _EQUIVALENTS.items()
        if name in theirs.split() and ours in available
    ]
    if found:
        return f"rlcore calls it {' or '.join(found)}"
    is_known = any(name in theirs.split() for theirs in _EQUIVALENTS.values())
    return "this learner has no such setting under any name" if is_known else None
