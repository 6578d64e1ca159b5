"""Selects a subset of the tasks, for a harness that is too slow to run them all."""

import random
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain, zip_longest


def sample_tasks(groups_by_task: Mapping[str, tuple[str, ...]], size: int, seed: int) -> list[str]:
    """Return `size` task ids, spread evenly at each level of their groups. A smaller sample is a prefix of a larger."""
    task_ids = sorted(groups_by_task)
    random.Random(seed).shuffle(task_ids)

    def interleave_groups(task_ids: list[str], level: int) -> list[str]:
        groups = defaultdict(list)
        for task_id in task_ids:
            groups[groups_by_task[task_id][level : level + 1]].append(task_id)
        if () in groups:
            return task_ids
        rounds = zip_longest(*(interleave_groups(group, level + 1) for group in groups.values()))
        return list(filter(None, chain.from_iterable(rounds)))

    return interleave_groups(task_ids, 0)[:size]
