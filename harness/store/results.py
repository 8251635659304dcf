"""A results folder: where each record lives, and how it is read and written."""

import functools
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic_core import from_json

from harness.registry.errors import InputError, unknown
from harness.store.files import writing
from harness.store.records import FORMAT, Anchor, Manifest, Record, Summary

AnyRecord = TypeVar("AnyRecord", bound=Record)
_MANIFEST, _PACK = "experiment.json", "records.jsonl.xz"
_HOW = "with --results, or in Python with results="


class DamagedRecordError(InputError):
    pass


def as_name(text: str) -> str:
    """Returns the text without what the name of a report's folder cannot hold."""
    return re.sub(r"[^\w .,+=()-]", "_", text).lstrip("_ .,+=()-")[:100]


def refuse_experiment_folder(path: Path) -> None:
    """Says how to name the stored experiment at this path, if there is one."""
    try:
        _read(path / _MANIFEST, Manifest)
    except (OSError, DamagedRecordError):  # other tools have an experiment.json too
        return
    folder = path.resolve() if path.name in ("", "..") else path
    raise InputError(f"{path} is a path. Give the name {folder.name!r}, and the folder {folder.parent} {_HOW}.")


class Results:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.damaged: set[Path] = set()
        """Summaries and anchors that could not be read, and were taken as missing."""

    def trial_folder(self, key: str) -> Path:
        return self.folder / "_trials" / key

    def summary_path(self, key: str) -> Path:
        return self.trial_folder(key) / "summary.json"

    def anchor_path(self, key: str) -> Path:
        return self.folder / "_anchors" / f"{key}.json"

    def study_path(self, name: str) -> Path:
        return self.folder / "_studies" / f"{name}.db"

    def report_folder(self, name: str) -> Path:
        if not name or name != as_name(name) or name.casefold() == "published":
            raise InputError(
                f"{name!r} cannot name an experiment's folder. Give a --name that starts with a letter or a digit, "
                "has no slashes or quotes, and is not 'published'."
            )
        return self.folder / name

    def summary(self, key: str) -> Summary | None:
        return self._record(key, self.summary_path(key), Summary)

    def begun_trials(self) -> set[str]:
        """Returns the keys of all trials that may have a record, which spares a look for each of the others."""
        folder = self.folder / "_trials"
        return {*self._packed, *(path.name for path in (folder.iterdir() if folder.exists() else ()))}

    def is_done(self, key: str) -> bool:
        """Returns whether the trial has a result. Diverging is one and crashing is not, so a crash is tried again."""
        summary = self.summary(key)
        return summary is not None and summary.status != "crashed"

    def anchor(self, key: str) -> Anchor | None:
        return self._record(key, self.anchor_path(key), Anchor)

    def _record(self, key: str, path: Path, kind: type[AnyRecord]) -> AnyRecord | None:
        record = self._read_if_whole(path, kind)
        if record and getattr(record, "key", key) != key:  # a file that was copied to another's place
            self.damaged.add(path)
            record = None
        if record is None and key in self._packed:
            self.damaged.discard(path)
            return _parse(*self._packed[key], kind)
        return record

    @functools.cached_property
    def _packed(self) -> dict[str, tuple[Path, bytes]]:
        records: dict[str, tuple[Path, bytes]] = {}
        for path in sorted(self.folder.glob(f"*/{_PACK}")):
            try:
                records |= {
                    from_json(line)["key"]: (path, line) for line in lzma.decompress(path.read_bytes()).splitlines()
                }
            except (lzma.LZMAError, ValueError, TypeError, KeyError):
                self.damaged.add(path)
        return records

    def pack(self, name: str) -> tuple[Path, int]:
        """Copies all that the experiment's report is made from into its folder. Returns the number of trials too."""
        manifest, path = self.manifest(name), self.folder / name / _PACK
        summaries = filter(None, map(self.summary, dict.fromkeys(entry.key for entry in manifest.entries)))
        trials = [summary for summary in summaries if summary.status != "crashed"]
        if path in self.damaged:
            raise InputError(f"{path} is damaged, and may hold trials that are nowhere else. Move it away first.")
        if not trials:
            raise InputError(f"No trial of {name} is done, so there is nothing to pack.")
        anchors = filter(None, (self.anchor(env.anchor) for env in manifest.envs))
        save(path, lzma.compress("".join(f"{record.model_dump_json()}\n" for record in (*anchors, *trials)).encode()))
        return path, len(trials)

    def names(self) -> list[str]:
        """Returns the experiments that have been started here."""
        names = sorted(path.parent.name for path in self.folder.glob(f"*/{_MANIFEST}"))
        if not names:
            raise InputError(f"{self.folder} holds no results. Run an experiment first, or give another folder {_HOW}.")
        return names

    def has(self, name: str) -> bool:
        return name == Path(name).name and (self.folder / name / _MANIFEST).exists()

    def manifest(self, name: str) -> Manifest:
        if (path := Path(name)).name != str(name):
            refuse_experiment_folder(path)
        if name not in self.names():
            error = unknown("experiment with results", str(name), self.names())
            raise InputError(f"{error} That is in {self.folder}; give another folder {_HOW}.")
        # The folder may have been renamed.
        return _read(self.folder / name / _MANIFEST, Manifest).model_copy(update={"name": name})

    def manifest_if_whole(self, name: str) -> Manifest | None:
        return self._read_if_whole(self.report_folder(name) / _MANIFEST, Manifest)

    def save_manifest(self, manifest: Manifest) -> None:
        self.check_replaceable(manifest)
        save(self.folder / manifest.name / _MANIFEST, manifest)

    def check_replaceable(self, manifest: Manifest) -> None:
        self.check_free(manifest.name)
        folder, keys = self.folder / manifest.name, {entry.key for entry in manifest.entries}
        # What has been packed may have been published. It can grow, but not lose a trial.
        old = self._read_if_whole(folder / _MANIFEST, Manifest) if (folder / _PACK).exists() else None
        if old and (lost := len({entry.key for entry in old.entries} - keys)):
            advice = f"Give another --name, or move its {_PACK} away: that may be their only copy."
            raise InputError(
                f"{folder} is packed, and this would take {lost} of its trials out of its report. {advice}"
            )

    def check_free(self, name: str, may_replace: Callable[[Manifest], bool] = lambda manifest: True) -> None:
        folder = self.report_folder(name)
        if any(folder.glob("[!.]*")) and not (folder / _MANIFEST).exists():
            raise InputError(f"{folder} holds other files than an experiment's results. Give another --name.")
        # Reading refuses a newer version's.
        if (present := self._read_if_whole(folder / _MANIFEST, Manifest)) and not may_replace(present):
            raise InputError(f"{folder} holds another experiment's report. Give another --name.")

    def _read_if_whole(self, path: Path, kind: type[AnyRecord]) -> AnyRecord | None:
        self.damaged.discard(path)
        try:
            return _read(path, kind)
        except FileNotFoundError:
            return None
        except DamagedRecordError:
            self.damaged.add(path)
            return None


def _read(path: Path, kind: type[AnyRecord]) -> AnyRecord:
    return _parse(path, path.read_bytes(), kind)


def _parse(path: Path, content: bytes, kind: type[AnyRecord]) -> AnyRecord:
    try:
        data = from_json(content)
        if data["format"] > FORMAT:
            raise InputError(f"{path} is in format {data['format']}, from a newer rl-harness. Upgrade to read it.")
        return kind.model_validate(data)
    except (ValueError, TypeError, KeyError):
        raise DamagedRecordError(f"{path} is damaged. Running the experiment again will write it anew.") from None


def save(path: Path, content: Record | str | bytes) -> None:
    if isinstance(content, Record):
        content = content.model_dump_json() + "\n"
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
