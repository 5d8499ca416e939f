"""Adapts a captured policy to the C++ collector, by naming the arrays it uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rlcore import _core
from rlcore.collect.layout import CollectorLayout
from rlcore.compute.tracing import Ref, map_refs, refs_in
from rlcore.data import masks
from rlcore.data.nest import Nest, leaves, map_leaves
from rlcore.data.spec import leaf_spaces

_ROW_WISE = {nn.Linear, nn.Conv2d, nn.Embedding, nn.LayerNorm, nn.Identity, nn.LSTM, nn.GRU}
_ROW_WISE |= {nn.Tanh, nn.ReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Sequential, nn.ModuleList, nn.Flatten}


def wire(
    runner: Any, results: Nest, given: dict[str, Nest], uniform_draws: int, layout: CollectorLayout
) -> _core.CapturedPolicy | None:
    """`runner` is the CPU's program or a GPU's groups, and `results` has the traced outputs.
    `given` is an example of the inputs, which then serves as their memory.

    None if some output would have to be converted or refused, which the Python path does.
    """
    action, next_state, extras = results
    outputs: list[Ref] = refs_in(results)
    arrays: list[Any] = list(leaves(given))
    first = {
        name: sum(1 for _ in leaves(dict([*given.items()][:at]))) for at, name in enumerate(given)
    }
    count = len(arrays)
    arrays += [np.zeros(ref.shape, str(ref.storage.dtype)[6:]) for ref in outputs]
    places = iter(range(count, len(arrays)))
    if not all(isinstance(x, Ref) for x in extras.values()):
        return None
    action_at = [next(places) for _ in refs_in(action)]
    state_at = None if next_state is None else next(places)
    recorded = dict(zip(extras, places, strict=True))

    def fits(array: NDArray[Any], like: Any) -> bool:
        return (array.dtype, array.shape) == (like.dtype, (layout.spec.num_envs, *like.shape))

    spaces = leaf_spaces(layout.spec.action_space)
    if repr(map_refs(lambda _: 0, action)) != repr(map_leaves(lambda _: 0, spaces)):
        return None
    if not all(map(fits, (arrays[at] for at in action_at), leaves(spaces))):
        return None
    if any(array.shape[:1] != (layout.spec.num_envs,) for array in arrays[count:]):
        return None
    if ("state" in given) != (state_at is not None):
        return None
    if state_at is not None and not fits(arrays[state_at], given["state"][0]):
        return None

    leaf_count = len(list(leaves(given["obs"])))
    # Each key's column is followed by that of its presence.
    names = [name for key in layout.info for name in (key, f"_{key}")]
    columns = {name: at for at, name in enumerate(names, leaf_count)}
    seen = [(at, at) for at in range(leaf_count)]
    seen += [(first["mask"], columns[masks.KEY])] if "mask" in given else []
    stored, stored_seen = [], []
    for at, (name, field) in enumerate(layout.fields.items()):
        if name in layout.tags:
            continue
        if name in recorded and fits(arrays[recorded[name]], field):
            stored.append((at, recorded[name]))
        elif name in recorded or name in columns:
            space = layout.info.get(name)
            if (
                name in recorded
                or space is None
                or (space.dtype, space.shape) != (field.dtype, field.shape)
            ):
                return None
            stored_seen.append((at, columns[name]))
    if layout.state is not None and state_at is not None:
        if not (isinstance(layout.state, np.ndarray) and fits(given["state"], layout.state[0])):
            return None
        stored.append((len(layout.fields), first["state"]))
    return _core.CapturedPolicy(
        runner,
        arrays,
        inputs=count,
        seen=seen,
        action=action_at,
        recorded=list(recorded.items()),
        draws=(first["draws"], uniform_draws) if "draws" in given else None,
        memory=None if state_at is None else (first["state"], state_at),
        stored=stored,
        stored_seen=stored_seen,
    )


def treats_rows_apart(policy: nn.Module) -> bool:
    """Whether no env's action can depend on another's row, as is known of the stock modules."""
    return all(
        (type(module).__module__.startswith("rlcore.") or type(module) in _ROW_WISE)
        and not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))  # noqa: SLF001
        for module in policy.modules()
    )
