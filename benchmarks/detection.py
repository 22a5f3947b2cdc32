"""This benchmark measures pairs to detection on the toxicity data, beside the paper's method.

Each stream is a shuffle of one file of real scores. The result is the median pairs to an alert,
with the share of streams that found the shift. Where unchanged pairs come first, the delay counts
from the shift, and a stream that fired earlier is left out. The paper's method is slow, so it runs
on the first few streams only, which makes it a rough baseline.
"""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import ALPHA, RESULTS, Table, arguments, detect, parallel, speed, stream
from monitor import ShiftTest

PAIRS = 4000
# Each case has a file, the number of unchanged pairs that come first, and the epsilons to try.
CASES = [
    ("uncensored", 0, (0.0, 0.02, 0.05)),
    ("tuned", 0, (0.0, 0.05)),
    ("resampled", 0, (0.0,)),
    ("uncensored", 2000, (0.0,)),
    ("uncensored", 20_000, (0.0,)),
]


def default(data, name, number, unchanged, epsilon):
    test = ShiftTest(epsilon, ALPHA, seed=number)
    return detect(test, stream(data, name, number, PAIRS, unchanged)) - unchanged, test.evidence


def paper(data, name, number, unchanged, epsilons):
    """Return the paper's delay at each epsilon, from one run, since training ignores epsilon."""
    test = ShiftTest(0.0, ALPHA, seed=number, method="paper")
    rows, path = stream(data, name, number, PAIRS, unchanged), np.empty(0)
    for batch in np.split(rows, len(rows) // 100):
        path = np.r_[path, test.trace(*batch.T).log_wealth]
        crossed = path - np.outer(epsilons, np.arange(1, len(path) + 1)) >= -np.log(ALPHA)
        if crossed.any(axis=1).all():
            break
    return np.where(crossed.any(axis=1), crossed.argmax(axis=1) + 1 - unchanged, np.inf)


def main():
    options = arguments(__doc__, streams=100, paper_streams=12)
    table = Table("detection", "case", "default", "paper", "false alarms first", "onset error")
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    axes = dict(zip(("uncensored", "tuned", "resampled"), figure.subplots(1, 3), strict=True))
    for name, unchanged, epsilons in CASES:
        long = unchanged > 2000  # The paper's method would take minutes for each such stream.
        jobs = [(options.data, name, k, unchanged) for k in range(24 if long else options.streams)]
        baseline = parallel(
            paper, [(*j, epsilons) for j in jobs[: options.paper_streams * (not long)]]
        )
        for index, epsilon in enumerate(epsilons):
            results = parallel(default, [(*job, epsilon) for job in jobs])
            ours = np.array([delay for delay, _ in results])
            theirs = np.array([row[index] for row in baseline])
            errors = [abs(e.onset - unchanged) for delay, e in results if 0 < delay < np.inf]
            table.row(
                f"{name}, epsilon {epsilon:g}" + (f", after {unchanged:,}" if unchanged else ""),
                speed(ours[ours > 0]),
                speed(theirs[theirs > 0]) if baseline else "not run",
                f"{(ours <= 0).sum()} of {len(ours)}" if unchanged else "",
                f"{np.median(errors):.0f}",
            )
            if not unchanged:
                for found, method, style in ((ours, "default", "-"), (theirs, "paper", "--")):
                    pairs = np.geomspace(20, PAIRS, 300)
                    share = (found[:, None] <= pairs).mean(axis=0)
                    label = f"{method}, epsilon {epsilon:g}"
                    axes[name].semilogx(pairs, share, style, color=f"C{index}", label=label)
    for name, axis in axes.items():
        axis.set(title=name, xlabel="pairs", ylim=(-0.02, 1.02))
        axis.legend(fontsize=7, frameon=False, loc="upper left")
    axes["uncensored"].set_ylabel("share of streams detected")
    figure.savefig(RESULTS / "detection.png", dpi=110)


if __name__ == "__main__":
    main()
