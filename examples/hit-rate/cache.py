"""Plays fresh random traffic against a segmented LRU cache, whose knobs are in the environment."""

import json
import os
import random
from collections import Counter, OrderedDict

SLOTS, KEYS, REQUESTS = 100, 5000, 8000


def hit_rate(protected_slots: int, admit_after: int) -> float:
    on_trial: OrderedDict[int, None] = OrderedDict()
    protected: OrderedDict[int, None] = OrderedDict()
    asked: Counter[int] = Counter()
    hits = 0
    popularity = [1 / (rank + 1) ** 0.9 for rank in range(KEYS)]
    for key in random.choices(range(KEYS), popularity, k=REQUESTS):
        asked[key] += 1
        if key in protected or key in on_trial:
            hits += 1
            on_trial.pop(key, None)
            protected[key] = None
            protected.move_to_end(key)
            if len(protected) > protected_slots:
                on_trial[protected.popitem(last=False)[0]] = None
        elif asked[key] >= admit_after:
            on_trial[key] = None
        if len(on_trial) + len(protected) > SLOTS:
            on_trial.popitem(last=False)
    return hits / REQUESTS


if __name__ == "__main__":
    rate = hit_rate(int(SLOTS * float(os.environ["PROTECTED"])), int(os.environ["ADMIT_AFTER"]))
    print(json.dumps({"hit_rate": rate}))
