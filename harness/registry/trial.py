"""A trial: one config, environment, seed and budget."""

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from harness.registry.config import Config, classes_in, describe, revisions
from harness.registry.dependencies.users_code import UsersCode, users_code
from harness.registry.experiment import Evaluation
from harness.registry.fingerprint import KEY_LENGTH, digest, is_users, package_version

EngineName = Literal["compiled", "eager"]
Copied = TypeVar("Copied")


@dataclass(frozen=True)
class Trial:
    algorithm: Config
    env: dict[str, Any]
    """The environment's identity: its id, options, package versions and code."""
    seed: int
    steps: int
    evaluation: Evaluation
    engine: EngineName
    device: str = "cpu"
    code_versions: dict[type[Config], str] = field(default_factory=dict)
    """Each class's version when the trial was planned. Any other class is hashed as it is now."""
    program: dict[str, Any] | None = None
    """The files and the package versions of someone else's trainer."""
    has_large_images: bool = False
    """Such a trial has the same key on either engine, since those that users have stored could only be eager."""

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """Returns all that decides the result. Labels are not in it, so experiments share their trials."""
        return self._identity(self.algorithm_identity())

    def algorithm_identity(self) -> dict[str, Any]:
        """Returns the part of the identity that is the same in every environment."""
        return {
            "algorithm": describe(self.algorithm, for_key=True),
            "code": [self.code_versions.get(kind) or code_version(kind) for kind in classes_in(self.algorithm)],
        }

    def _identity(self, of_algorithm: dict[str, Any]) -> dict[str, Any]:
        return {
            **of_algorithm,
            "env": self.env,
            "seed": self.seed,
            "steps": self.steps,
            "evaluation": describe(self.evaluation, for_key=True),
            "engine": self.engine,
            "device": self.device,
            **({} if self.program is None else {"program": self.program}),
        }

    @functools.cached_property
    def key(self) -> str:
        return digest(self._hashed(self.identity))

    def _hashed(self, identity: dict[str, Any]) -> dict[str, Any]:
        return identity | {"engine": "eager"} if self.has_large_images else identity

    def with_seeds(self, seeds: Iterable[int], algorithm_identity: dict[str, Any]) -> Iterator["Trial"]:
        """Yields the trial with each seed, and hashes only once what their keys share."""
        # In the order of their names, only the steps come after the seed.
        text = json.dumps(self._hashed(self._identity(algorithm_identity)), sort_keys=True)
        before, _, after = text.rpartition(f'"seed": {self.seed},')
        shared = hashlib.sha256(before.encode())
        for seed in seeds:
            (whole := shared.copy()).update(f'"seed": {seed},{after}'.encode())
            trial = copied(self, seed=seed, key=whole.hexdigest()[:KEY_LENGTH])
            vars(trial).pop("identity", None)
            yield trial


def copied(original: Copied, **changes: Any) -> Copied:
    """Does as `dataclasses.replace` in a tenth of the time, but checks nothing and keeps what is cached."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **changes)
    return copy


def code_version(kind: type[Config], code: UsersCode | None = None) -> str:
    """Returns what stands for the class in a key: its revisions, and the hash of its code if that is the user's."""
    package = kind.__module__.partition(".")[0]
    version = f"{kind.__name__} {'.'.join(map(str, revisions(kind)))}"
    if is_users(kind.__module__):
        return f"{version} {(code or users_code(kind)).digest}"
    return version if package == "harness" else f"{version} {package} {package_version(package)}"


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Returns a seed for one purpose, unrelated to that of any other purpose or trial (which `seed + i` is not).

    It has 31 bits, since some environments take no more.
    """
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:4]) >> 1
