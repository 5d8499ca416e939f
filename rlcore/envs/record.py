"""All that defines a pool's envs, as plain data that a run keeps."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlcore.base import closures, fingerprints
from rlcore.data import as_json
from rlcore.envs import access, inspection
from rlcore.envs.compiling import CompiledEnv
from rlcore.envs.factory import EnvFactory
from rlcore.envs.jitting.env import JitEnv
from rlcore.envs.pool import Pool
from rlcore.errors import Error

Texts = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Attribute:
    """One value that was set on some of a pool's envs."""

    name: str
    ids: list[int] | None
    """The envs that have the value, or None for all."""
    text: str
    stored: list[Any]
    """The value as JSON, or nothing if it has no such form."""


@dataclasses.dataclass(frozen=True)
class EnvRecord:
    name: str
    source: str | None
    """The id, module:factory or file that the env was given as, if it was given as text."""
    options: dict[str, Any]
    """The keywords for `make` that JSON can hold."""
    num_envs: int | None
    """The number of envs, but only if they differ from one another."""
    arguments: Texts | None
    """The factory, keywords and wrappers. None where an earlier format did not keep them."""
    captured: Texts
    """Hashes of the values that those functions close over."""
    built: Texts
    """What the envs themselves show, for where a name says too little, as a lambda's does."""
    attributes: list[Attribute] | None
    """The attributes that were set before the run began."""
    last_attributes: list[Attribute] | None

    @classmethod
    def of(cls, envs: Pool) -> "EnvRecord":
        attributes, config = attributes_of(envs), envs.config
        arguments, captured, built, options = Texts(), Texts(), Texts(), dict[str, Any]()
        factories, alike = config.factories, config.has_one_factory
        for index, factory in enumerate(factories[:1] if alike else factories):
            prefix = "" if alike else f"env {index}: "
            for whole, own in zip((arguments, captured), _describe(factory), strict=True):
                whole |= {prefix + key: text for key, text in own.items()}
        for index, own in enumerate(_as_built(envs, [0] if alike else None)):
            prefix = "" if alike else f"env {index}: "
            shown = own.keys() - {each.name for each in attributes}
            built |= {prefix + key: own[key] for key in sorted(shown)}
        if factories:
            options = {
                name: getattr(config, name) for name in ("native", "step_timeout", "restarts")
            }
            options["info_keys"] = {key: as_json.from_space(s) for key, s in config.info.items()}
            options["workers"] = config.workers
            with contextlib.suppress(TypeError):
                kwargs = factories[0].kwargs if alike else [each.kwargs for each in factories]
                options["env_kwargs"] = as_json.from_value(kwargs)
        else:
            outer = list(access.layers(config.env.vector_env))[:-1]
            arguments |= {f"wrappers[{at}]": type(w).__name__ for at, w in enumerate(outer[::-1])}
            arguments["env"] = envs.name
        count = None if alike and all(each.ids is None for each in attributes) else envs.num_envs
        return cls(
            envs.name,
            config.env.text,
            options,
            count,
            arguments,
            captured,
            built,
            *[attributes] * 2,
        )

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "EnvRecord":
        lists: dict[str, Any] = {
            name: content[name] and [Attribute(**each) for each in content[name]]
            for name in ("attributes", "last_attributes")
        }
        return cls(**content | lists)

    def make_options(self, source: Any) -> dict[str, Any]:
        """The keywords with which `make` builds these envs again from `source`, a factory's."""
        options = dict(self.options)
        options["info_keys"] = {
            k: as_json.to_space(s) for k, s in options.get("info_keys", {}).items()
        }
        options["env_kwargs"] = as_json.to_value(options.get("env_kwargs"))
        if not fingerprints.same(_source_name(source), self.factory):
            del options["env_kwargs"]
        return options

    @property
    def factory(self) -> str:
        """The id, or the name of the function or class, that makes the first env."""
        arguments = self.arguments or {}
        return arguments.get("env") or arguments.get("env 0: env") or self.name

    @property
    def registered_id(self) -> str | None:
        """The id, if Gymnasium can make the env from that alone, with nothing imported."""
        arguments = self.arguments or {}
        sources = {text for key, text in arguments.items() if key.rpartition(" ")[2] == "env"}
        ready_made = any(key.endswith("instance") for key in arguments)
        known = len(sources) == 1 and self.factory in gymnasium.registry and not ready_made
        return self.factory if known else None

    @property
    def wrappers(self) -> list[str]:
        """The names of the wrappers, innermost first."""
        keys = (key.removeprefix("env 0: ") for key in self.arguments or ())
        texts = (self.arguments or {}).values()
        return [text for key, text in zip(keys, texts, strict=True) if key.startswith("wrappers[")]

    def may_be_stood_in_for_by(self, now: "EnvRecord") -> bool:
        """The command line cannot name a lambda, so there the envs are judged as they are built."""
        instance = "instance" in (self.arguments or ())
        nameless = instance or any(mark in self.factory for mark in ("<", "("))
        return nameless and now.source is not None and self.source is None

    def differences(self, now: "EnvRecord") -> list[str]:
        """How the envs that `now` describes differ from these, in words."""
        if self.arguments is None or now.arguments is None:
            return []
        stands_in = self.may_be_stood_in_for_by(now)
        found = [] if stands_in else list(_differing(self.arguments, now.arguments))
        if not found:
            found += _differing(self.captured, now.captured, shared_only=True)
        if stands_in or (not found and self._name_says_little):
            found += _differing(self.built, now.built, shared_only=True)
        if self.attributes is not None:
            first, last = _by_name(self.attributes), _by_name(self.last_attributes)
            given = _by_name(now.attributes)
            moved = {name: text for name, text in given.items() if text != last.get(name)}
            found += _differing({name: first[name] for name in moved if name in first}, moved)
        return found

    @property
    def settings(self) -> Texts:
        """What tells these envs from others of the same name."""
        given = {k: v for k, v in (self.arguments or {}).items() if k not in ("env", "instance")}
        texts = given | self.captured | (self.built if self._name_says_little else {})
        first, last = _by_name(self.attributes), _by_name(self.last_attributes)
        texts |= first | {
            f"last {name}": last[name] for name in last if last[name] != first.get(name)
        }
        return texts

    @property
    def _name_says_little(self) -> bool:
        names = (self.arguments or {}).items()
        return "workers" not in self.options or any(
            k.endswith("instance") or v == "<lambda>" for k, v in names
        )


def attributes_of(envs: Pool) -> list[Attribute]:
    texts: dict[int, str] = {}
    groups: dict[tuple[str, str], tuple[Any, list[int]]] = {}
    for (index, name), value in envs.attributes.items():
        if id(value) not in texts:
            texts[id(value)] = fingerprints.shown(value)
        groups.setdefault((name, texts[id(value)]), (value, []))[1].append(index)
    found = []
    for (name, text), (value, ids) in groups.items():
        stored = []
        with contextlib.suppress(TypeError):
            stored.append(as_json.from_value(value))
        found.append(
            Attribute(name, sorted(ids) if len(ids) < envs.num_envs else None, text, stored)
        )
    return found


def set_again(envs: Pool, attributes: list[Attribute]) -> list[str]:
    """Set those that the pool does not have yet, and name those whose value was not kept."""
    present = {name for _, name in envs.attributes}
    wanted = [each for each in attributes if each.name not in present]
    for each in wanted:
        if each.stored:
            envs.set_attr(each.name, as_json.to_value(each.stored[0]), each.ids)
    return sorted({each.name for each in wanted if not each.stored})


def _source_name(source: Any) -> str:
    if isinstance(source, CompiledEnv):
        return source.type.id
    if isinstance(source, gymnasium.Env):
        source = source.unwrapped.spec or type(source.unwrapped)
    return source.id if isinstance(source, EnvSpec) else fingerprints.name_of(source)


def _describe(factory: EnvFactory) -> tuple[Texts, Texts]:
    """The factory's arguments, and what its functions close over."""
    source, captured = factory.source, Texts()
    arguments = {"env": _source_name(source)}
    kwargs = {k: v for k, v in factory.kwargs.items() if (k, v is None) != ("render_mode", True)}
    arguments |= {f"env_kwargs[{k!r}]": fingerprints.shown(v) for k, v in kwargs.items()}
    functions: dict[str, Any] = {
        f"wrappers[{at}]": wrapper for at, wrapper in enumerate(factory.wrappers)
    }
    arguments |= {key: fingerprints.name_of(wrapper) for key, wrapper in functions.items()}
    if isinstance(source, gymnasium.Env):
        arguments["instance"] = "given"
    elif isinstance(source, EnvSpec):
        registered = source.kwargs, source.max_episode_steps
        captured["the keywords that env is registered with"] = fingerprints.digest(registered)
        if callable(source.entry_point):
            functions["env"] = source.entry_point
    elif isinstance(source, JitEnv):
        functions["env"] = source.__wrapped__
    elif not isinstance(source, CompiledEnv):
        functions["env"] = source
    for key, function in functions.items():
        captured |= {f"{key}'s {k}": v for k, v in closures.captured(function).items()}
    return arguments, captured


def _as_built(envs: Pool, ids: list[int] | None) -> list[Texts]:
    if not envs.native:
        # The envs inside some vector envs cannot be reached.
        with contextlib.suppress(Error):
            return envs.apply(ids, inspection.as_built, "its record")
        return []
    limit = {"max_episode_steps": envs.time_limit}
    return [
        {"env": envs.name, "wrappers": "none"}
        | inspection.arguments(
            limit | getattr(factory.source, "kwargs", {}) | factory.kwargs, envs.name
        )
        for factory in envs.config.factories[: len(ids) if ids else None]
    ]


def _by_name(attributes: list[Attribute] | None) -> Texts:
    groups = collections.defaultdict(list)
    for each in attributes or ():
        groups[f"the attribute {each.name!r}"].append(each)
    return {
        name: fingerprints.digest({(e.text, *e.ids) for e in own if e.ids})
        if own[0].ids
        else own[0].text
        for name, own in groups.items()
    }


def _differing(saved: Texts, now: Texts, shared_only: bool = False) -> Iterator[str]:
    for key in saved | now:
        if (shared_only and not (key in saved and key in now)) or fingerprints.same(
            saved.get(key), now.get(key)
        ):
            continue
        yield difference(key, now.get(key), saved.get(key))


def difference(name: str, now: str | None, saved: str | None, whose: str = "the run") -> str:
    """A sentence on how a value differs from the run's. Hashes would tell the reader nothing."""
    if now is None:
        return f"{name} is not given, but {whose} has {'one' if '#' in str(saved) else saved}"
    if saved is None:
        return f"{name} is {'given' if '#' in now else now}, but {whose} has none"
    if now.startswith("#") or saved.startswith("#"):
        return f"{name} is not what {whose} has"
    return f"{name} is {now}, but {whose} has {saved}"
