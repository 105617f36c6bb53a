"""A Triton kernel's configs: the product of its knobs, or an autotuner's list."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.core.errors import Error
from workbench.space.knobs import Config, format_config
from workbench.space.space import Space
from workbench.workloads.triton.autotune import Adopted, Hook, as_triton_config
from workbench.workloads.triton.values import TritonKnob, label


class Configs:
    """Beside adopted configs, a knob is tried with each of them, in place of any value that it has there."""

    def __init__(self, knobs: Mapping[str, Any], adopted: Sequence[Adopted], pre_hook: Hook | None) -> None:
        given = {id: TritonKnob.of(id, values) for id, values in knobs.items()}
        keys = [key for key in adopted[0].values if key not in given] if adopted else []
        self._knobs = {
            key: TritonKnob.of(key, [each.values[key] for each in adopted]) for key in keys
        } | given
        self.knobs = tuple(each.knob for each in self._knobs.values())
        self._pre_hook, self._listed = pre_hook, list[Config]()
        self._hooks: dict[tuple[str, ...], Hook | None] = {}
        for each in adopted:
            own = {key: self._knobs[key].name_of(each.values[key]) for key in keys}
            for choice in itertools.product(*(knob.knob.choices for knob in given.values())):
                config = own | dict(zip(given, choice, strict=True))
                if (key := self._key(config)) not in self._hooks:
                    self._hooks[key] = each.pre_hook
                    self._listed.append(config)

    @property
    def all_values(self) -> list[Any]:
        return [value for knob in self._knobs.values() for value in knob.values.values()]

    def narrowed(self, product: Space) -> Space:
        """Of the knobs' whole space, under the user's restrictions."""
        if not self._listed:
            return product
        legal = [config for config in self._listed if not product.broken_rule(config)]
        if not legal:
            rule = product.broken_rule(self._listed[0])
            raise Error(f"None of the autotuner's configs is legal. The first breaks the restriction {rule}.")
        return Space.of_configs(legal)

    def first_in(self, space: Space) -> Config:
        listed = (config for config in self._listed if space.point(config) is not None)
        return space.nearest(next(listed, {knob.id: knob.default for knob in self.knobs}))

    def values(self, config: Config) -> dict[str, Any]:
        """As Triton takes them. One that is not among its knob's, as `compile` may be given, is itself."""
        if missing := self._knobs.keys() - config.keys():
            raise Error(f"The config ({format_config(config)}) lacks {', '.join(sorted(missing))}.")
        return {id: each.values.get(config[id], config[id]) for id, each in self._knobs.items()}

    def hook(self, config: Config) -> Hook | None:
        return self._pre_hook or self._hooks.get(self._key(config))

    def triton_config(self, config: Config) -> Any:
        return as_triton_config(self.values(config), self.hook(config))

    def _key(self, config: Config) -> tuple[str, ...]:
        return tuple(map(label, self.values(config).values()))
