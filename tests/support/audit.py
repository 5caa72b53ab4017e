"""An empirical lower bound on epsilon, from how well canaries can be told from their absence."""

import numpy as np
from scipy import stats

_FALSE_ALARM_RATES = [0.3, 0.03, 1e-3, 1e-4]


def epsilon_at_least(present, absent, delta, doubt=1e-6):
    """From independent scores with a canary and without. It is too high by a chance of `doubt`.

    No test of a private mechanism has more true alarms than e^epsilon times its false ones, plus
    delta. Half of `absent` sets the thresholds, and both rates get Clopper and Pearson's bounds.
    """
    each = doubt / (2 * len(_FALSE_ALARM_RATES))
    tuning, absent = absent[::2], absent[1::2]
    best = 0.0
    for threshold in np.quantile(tuning, 1 - np.array(_FALSE_ALARM_RATES)):
        hits, alarms = np.sum(present > threshold), np.sum(absent > threshold)
        true_rate = stats.beta.ppf(each, hits, len(present) - hits + 1) if hits else 0
        false_rate = stats.beta.isf(each, alarms + 1, len(absent) - alarms)
        if true_rate > delta:
            best = max(best, np.log((true_rate - delta) / false_rate))
    return best
