"""Prints SciPy's interval for each series in a pairs.json: with its own random numbers, and with
the sequence that docs/qualifying.md specifies."""

import json
import sys

import numpy as np
from scipy import stats


class SplitMix(np.random.RandomState):
    def randint(self, low, high=None, size=None, dtype=int):
        u = np.uint64
        bits = u(0x68727871) + np.arange(1, np.prod(size) + 1, dtype=u) * u(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> u(30)) * u(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> u(27)) * u(0x94D049BB133111EB)
        return (((bits ^ bits >> u(31)) >> u(32)) * u(high) >> u(32)).astype(dtype).reshape(size)


def log_ratio(baseline, candidate, axis=-1):
    return np.mean(np.log(candidate / baseline), axis=axis)


def interval(times, random):
    low, high = stats.bootstrap(
        times, log_ratio, paired=True, n_resamples=10_000, method="percentile", random_state=random
    ).confidence_interval
    return [1 - np.exp(value) for value in (log_ratio(*times), high, low)]


rows = json.load(open(sys.argv[1]))["comparisons"][0]["rows"]
series = [tuple(np.array(row["pairs"], dtype=float).T) for row in rows]
print(json.dumps([{"own": interval(each, 7), "same": interval(each, SplitMix())} for each in series]))
