"""One variant's Optuna study.

The search runs on a copy in memory, and only finished candidates go to disk. So none is ever left running, and after
an interruption the same history proposes the same candidates, whose finished trials are reused.
"""

from statistics import median
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from harness.registry.errors import InputError
from harness.registry.trial import derive_seed
from harness.store.records import Candidate, StudyRecord
from harness.tuning.spaces import Search

_RANDOM_START, _BEFORE_PRUNING = 8, 4
_TRIES_BY_TPE, _TRIES = 10, 500


class _BelowMedian(optuna.pruners.BasePruner):
    """This pruner goes by the latest value. Optuna's goes by the best so far, which one lucky seed would protect."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        step, value = max(trial.intermediate_values.items())
        earlier = [one.intermediate_values[step] for one in study.get_trials(False, [TrialState.COMPLETE])]
        return len(earlier) >= _BEFORE_PRUNING and value < median(earlier)


class Study:
    def __init__(self, storage: optuna.storages.BaseStorage, label: str, search: Search, terms: dict[str, Any]) -> None:
        self.label, self.search = label, search
        self.stored = optuna.create_study(storage=storage, study_name=label, direction="maximize", load_if_exists=True)
        self.finished: list[FrozenTrial] = self.stored.get_trials()
        earlier = self.stored.user_attrs.get("terms", terms) if self.finished else terms
        if changed := [name for name in terms if terms[name] != earlier.get(name)]:
            named = " and ".join(changed).replace("settings", "hyperparameters")
            raise InputError(f"The study of {label} began with other {named}. Give another --name.")
        self.stored.set_user_attr("terms", terms)

    def propose(self, count: int) -> list[optuna.Trial]:
        """Returns new candidates, or fewer if the space has no more."""
        seed = derive_seed(len(self.finished), "search")
        self._live = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_START),
            pruner=_BelowMedian(),
        )
        self._live.add_trials(self.finished)
        if not self.finished:
            self._live.enqueue_trial(self.search.params(self.search.defaults))
        seen, proposed, refused = [trial.params for trial in self.finished], list[optuna.Trial](), 0
        while len(proposed) < count and refused < _TRIES:
            trial = self._live.ask(self.search.distributions)
            if trial.params not in seen and self.search.allows(self.search.changes(trial.params)):
                seen.append(trial.params)
                proposed.append(trial)
                continue
            self._live.tell(trial, state=TrialState.FAIL)
            if (refused := refused + 1) == _TRIES_BY_TPE:
                self._live.sampler = optuna.samplers.RandomSampler(seed)
        return proposed

    def conclude(self, trial: optuna.Trial, value: float | None) -> None:
        """Stores a candidate's result. One with no value was pruned."""
        self.stored.add_trial(self._live.tell(trial, value, TrialState.PRUNED if value is None else None))
        self.finished = self.stored.get_trials()

    def best(self, count: int) -> list[FrozenTrial]:
        complete = [trial for trial in self.finished if trial.state == TrialState.COMPLETE]
        return sorted(complete, key=lambda trial: -trial.values[0])[:count]

    def record(self, second_values: dict[int, float], winner: int) -> StudyRecord:
        candidates = [
            Candidate(
                number=trial.number,
                state="complete" if trial.state == TrialState.COMPLETE else "pruned",
                value=list(trial.intermediate_values.values())[-1] if trial.value is None else trial.value,
                second_value=second_values.get(trial.number),
                settings={path: trial.params[path] for path in self.search.space},
            )
            for trial in self.finished
        ]
        space = {path: str(where) for path, where in self.search.space.items()}
        return StudyRecord(variant=self.label, space=space, candidates=candidates, winner=winner)
