"""An append-only file of what really happened. It is independent of the journal, and processes share it."""

import json
import os
from collections import Counter, defaultdict


class Ledger:
    """An `operation` names one intended call. It starts with the id of its top-level run and a colon."""

    def __init__(self, path):
        path.touch()
        self.path = path
        self.offset = 0
        self.fault_counts = Counter()
        self.entry_counts_by_pid = Counter()
        self.violations = []
        self.started_run_ids = set()
        self.finished_run_ids = set()
        self.approved_operations = set()
        self.completed_operations = set()
        self.observed_results = {}
        self.effect_keys = defaultdict(list)
        self.permitted_repeat_count = 0
        self._progress_counts = Counter()
        self._progress_at_error = {}

    def append(self, kind, *fields):
        # One system call, so that a kill cannot split the entry and entries cannot interleave.
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps([os.getpid(), kind, *fields]).encode() + b"\n")
        self.refresh()

    def refresh(self):
        """Apply the entries that any process has appended since the last call."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.offset += len(line)
                pid, *entry = json.loads(line)
                self.entry_counts_by_pid[pid] += 1
                self._apply_entry(entry)

    def _apply_entry(self, entry):
        match entry:
            case ["fault", kind]:
                self.fault_counts[kind] += 1
            case ["violation", kind, detail]:
                self.violations.append((kind, detail))
            case ["started", run_id]:
                self.started_run_ids.add(run_id)
            case ["finished", run_id]:
                self.finished_run_ids.add(run_id)
            case ["approved", operation]:
                self.approved_operations.add(operation)
            case ["completed", operation]:
                self.completed_operations.add(operation)
            case ["observed", call_id, checksum]:
                if self.observed_results.setdefault(call_id, checksum) != checksum:
                    self.violations.append(("changed results", call_id))
            case ["progress", operation]:  # A write succeeded, or a person sent a message.
                self._progress_counts[get_root_id(operation)] += 1
            case ["effect", operation, key, raises_unclassified]:
                self._apply_effect(operation, key, raises_unclassified)
            case _:
                raise ValueError(f"Unknown ledger entry: {entry!r}")

    def _apply_effect(self, operation, key, raises_unclassified):
        """A second effect is a violation, with one exception that the guarantee states.

        After an unclassified error, an identical call is refused only until another write succeeds or a person
        sends a message. A model that repeats the call after that is counted in `permitted_repeat_count`.
        """
        progress_count = self._progress_counts[get_root_id(operation)]
        progress_at_error = self._progress_at_error.pop(operation, progress_count)
        if progress_count > progress_at_error:
            self.permitted_repeat_count += 1
        elif self.effect_keys[operation]:
            self.violations.append(("repeated writes", operation))
        self.effect_keys[operation].append(key)
        if raises_unclassified:
            self._progress_at_error[operation] = progress_count

    def get_effect_keys(self, operation):
        self.refresh()
        return self.effect_keys.get(operation, [])


def get_root_id(operation):
    return operation.partition(":")[0]
