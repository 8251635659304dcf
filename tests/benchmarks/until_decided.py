"""How often `--until-decided` is wrong, and how many trials it takes, in seeded simulations. It prints Markdown.

Arguments choose the tables: errors, failures, trials, peers. The last needs the `adastop` package, which
`nox -s sequential` installs.
"""

import bisect
import itertools
import sys

import numpy as np
import scipy.stats

from harness.reporter.stats import sequential
from harness.reporter.stats.sequential import BETTER, OPEN, WORSE, Moments
from harness.reporter.stats.significance import LEVEL

MARGIN, FIRST, CAP = 0.05, 5, 40
EXPERIMENTS, CHUNK = 2000, 500
PERMUTATIONS = 500  # AdaStop takes a second for every few experiments even so
# Of results/published/ppo-objectives: each task's mean and standard deviation over the variants that have a clip or a
# penalty, and each variant's difference from clip 0.2.
TASK_MEANS = np.array([0.56, 0.79, 0.91, 0.99, 0.96, 0.69, 0.61])
TASK_STDS = np.array([0.19, 0.10, 0.05, 0.01, 0.03, 0.20, 0.14])
TABLE_1 = [-0.37, -0.06, -0.02, -0.03, -0.04, -0.04, -0.10, -0.07, -0.07, -0.20]


def run(scores, margin=MARGIN, first=FIRST, *, share=True):
    """Runs experiments whose every possible score is given. Returns verdicts, `within` and the seeds that were used."""
    experiments, variants, _, cap = scores.shape
    looks = sequential.schedule(first, cap)
    seeds = np.full(scores.shape[:-1], first)
    verdicts, within = np.full((experiments, variants - 1), OPEN), np.zeros((experiments, variants - 1), bool)
    for level, following in zip(sequential.nominal_levels(looks, variants - 1), [*looks[1:], None], strict=True):
        is_open, most = verdicts == OPEN, seeds.max()
        moments = Moments.of(np.where(np.arange(most) < seeds[..., None], scores[..., :most], np.nan))
        found = sequential.differences(moments, level, is_open)
        verdicts = np.where(is_open, found.verdicts(margin), verdicts)
        within = np.where(is_open, found.within(margin), within)
        if following:
            wanted = sequential.next_seeds(moments, verdicts == OPEN, following, cap)
            seeds = wanted if share else np.where(wanted > seeds, following, seeds)
    return verdicts, within, seeds


def false_share(scores, truth, first=FIRST, *, paired=False):
    """Returns the share of experiments with any false claim, and with a false claim of being within the margin.

    As in the product, the scale is frozen at the first look: 0 is given, and 1 is that look's best run. Where the
    truth is not 0, each experiment's margin is the true difference on its own scale. Where it is 0, the margin is
    narrow, so that equivalence seldom ends an experiment before a false direction can.
    """
    best = scores[..., :first].max((1, 3))
    margin = abs(truth) * (1 / best).mean(1, keepdims=True) if truth else MARGIN / 5
    scores = scores / best[:, None, :, None]
    verdicts, within, _ = run(sequential.paired(scores) if paired else scores, margin, first)
    false_within = within & bool(truth)
    false = false_within | ((verdicts == BETTER) & (truth <= 0)) | ((verdicts == WORSE) & (truth >= 0))
    return false.any(1).mean(), false_within.any(1).mean()


def normal(rng, size):
    return rng.normal(0, 0.06, size)


def bimodal(rng, size):
    return rng.normal(rng.choice([-0.1, 0.1], size), 0.02)


def heavy_tailed(rng, size):
    return 0.04 * rng.standard_t(3, size)


def failing(rng, size, rate=0.2):
    """A run scores 0.8 more than a failure does, and the mean is 0."""
    return rng.normal(0.8 * (rate - (rng.random(size) < rate)), 0.05)


SHAPES = {"Normal": normal, "Bimodal": bimodal, "Heavy-tailed": heavy_tailed, "One in five fails": failing}


def draw(rng, shape, experiments, variants, tasks, truth, *, unequal):
    """Unequal spreads: the baseline's is a quarter of the variants', and the tasks' are as unlike as Table 1's."""
    residuals = shape(rng, (experiments, variants + 1, tasks, CAP))
    if unequal:
        residuals[:, 0] /= 4
        residuals *= (TASK_STDS / TASK_STDS.max())[:, None] if tasks > 1 else 1
    residuals[:, 1:] += truth
    return 0.64 + residuals


def one_sided(rng, experiments, variants, tasks, failing_variants, failing_tasks, truth, rate=0.2, sign=1):
    """Some variants fail on some tasks, and all else is quiet. With `sign` -1, a run now and then breaks through."""
    residuals = rng.normal(0, 0.05, (experiments, variants + 1, tasks, CAP))
    cells = residuals[:, failing_variants, :failing_tasks]
    residuals[:, failing_variants, :failing_tasks] = sign * failing(rng, cells.shape, rate)
    residuals[:, 1:] += truth
    return residuals + (0.8 * (1 - rate) if sign > 0 else 0.2 + 0.8 * rate)


def drawn(rng, experiments, truth):
    """Each seed draws a learning rate, and the variant likes high ones where the baseline likes low ones."""
    effect = rng.uniform(-0.25, 0.25, (experiments, 1, 1, CAP)) * np.array([-1, 1])[:, None, None]
    return rng.normal(0.6 + effect + np.array([0, truth])[:, None, None], 0.05, (experiments, 2, 2, CAP))


def long_tailed(rng, experiments, truth):
    """The variant's runs have a lognormal lower tail."""
    scores = rng.normal(0.8, 0.02, (experiments, 2, 1, CAP))
    scores[:, 1] += truth + 0.05 * (np.exp(0.5) - rng.lognormal(0, 1, (experiments, 1, CAP)))
    return scores


def simulated(make, truth, first=FIRST):
    rng, paired = np.random.default_rng(0), make is drawn
    chunks = (make(rng, CHUNK, truth) for _ in range(EXPERIMENTS // CHUNK))
    return np.mean([false_share(scores, truth, first, paired=paired) for scores in chunks], 0)


def print_rates(header, cases):
    print(f"| {header} | Truth 0 | Truth at the margin | Of those, false equivalences |")
    print("|---" * (header.count("|") + 4) + "|")
    for title, make, first in cases:
        at_margin = np.max([simulated(make, truth, first) for truth in (-MARGIN, MARGIN)], 0)
        rates = " | ".join(f"{rate:.1%}" for rate in (simulated(make, 0, first)[0], *at_margin))
        print(f"| {title} | {rates} |", flush=True)
    print(f"\nThe standard error of a rate of 5% is {np.sqrt(0.05 * 0.95 / EXPERIMENTS):.2%}.\n")


def errors():
    def case(name, tasks, variants, unequal):
        def make(rng, experiments, truth):
            return draw(rng, SHAPES[name], experiments, variants, tasks, truth, unequal=unequal)

        return f"{name} | {tasks} | {variants} | {'Unequal' if unequal else 'Equal'}", make, FIRST

    cases = itertools.starmap(case, itertools.product(SHAPES, (1, 7), (1, 10), (False, True)))
    print_rates("Scores | Tasks | Variants | Spreads", cases)


def failures():
    def case(title, variants, tasks, *where, first=FIRST, **kind):
        def make(rng, experiments, truth):
            return one_sided(rng, experiments, variants, tasks, *where, truth, **kind)

        return f"{title} | {tasks} | {variants}", make, first

    one, every = slice(1, 2), slice(1, None)
    cases = [
        case("One in five, of the variant", 1, 1, one, 1),
        case("The same, with a first look at 3 seeds", 1, 1, one, 1, first=3),
        case("One in five breaks through instead", 1, 1, one, 1, sign=-1),
        case("One in three, of the variant", 1, 1, one, 1, rate=1 / 3),
        case("One in five, of the baseline", 10, 1, slice(1), 1),
        case("One in five, of three variants", 10, 1, slice(1, 4), 1),
        case("One in five, of every variant", 10, 1, every, 1),
        case("One in five, of the variant on one task", 1, 7, one, 1),
        case("One in five, of the variant on three tasks", 1, 7, one, 3),
        case("One in five, of the variant on every task", 1, 7, one, 7),
        case("One in five, of both sides on every task", 1, 7, slice(2), 7),
        case("One in five, of both variants on every task", 2, 7, every, 7),
        case("One in five, of three variants on three tasks", 10, 7, slice(1, 4), 3),
        case("One in five, of the variant on every task", 1, 20, one, 20),
        case("One in five, of both variants on every task", 2, 50, every, 50),
        case("One in five, of five variants", 20, 1, slice(1, 6), 1),
        ("None, but seeds draw a learning rate | 2 | 1", drawn, FIRST),
        ("A lognormal lower tail, of the variant | 1 | 1", long_tailed, FIRST),
        case("One in ten, of the variant", 1, 1, one, 1, rate=0.1),
        case("One in twenty, of the variant", 1, 1, one, 1, rate=0.05),
        case("One in ten, of the variant on every task", 1, 7, one, 7, rate=0.1),
    ]
    print_rates("Runs that fail | Tasks | Variants", cases)


def like_table_1(rng, experiments, truths, tasks, seeds):
    """Normal scores. Seven tasks are Table 1's, and a lone one has a standard deviation of 0.1."""
    means, stds = (TASK_MEANS, TASK_STDS) if tasks > 1 else (np.array([0.7]), np.array([0.1]))
    scores = rng.normal(means[:, None], stds[:, None], (experiments, len(truths) + 1, tasks, seeds))
    scores[:, 1:] += np.multiply.outer(truths, stds / stds.mean())[..., None]  # where a task has room to differ
    return scores


def power(verdicts):
    """Returns the share of comparisons that got a verdict."""
    return (verdicts != OPEN).mean()


def fixed_verdicts(scores, margin):
    """Welch's stratified interval with Bonferroni's correction, and none of the sequential design's allowances."""
    seeds, parts = scores.shape[-1], scores.var(-1, ddof=1) / scores.shape[-1] / scores.shape[-2] ** 2
    variance, squares = ((x[:, 1:] + x[:, :1]).sum(-1) for x in (parts, parts**2))
    half = scipy.stats.t.isf(LEVEL / 2 / variance.shape[1], variance**2 / squares * (seeds - 1)) * np.sqrt(variance)
    estimate = (scores[:, 1:].mean((2, 3))) - scores[:, :1].mean((2, 3))
    return sequential.Differences(estimate, estimate - half, estimate + half).verdicts(margin)


def fixed_trials(scores, margin, wanted):
    """Returns the trials of the smallest fixed design with this power, or 99%. It is chosen knowing the truth."""

    def is_enough(seeds):
        return power(fixed_verdicts(scores[..., :seeds], margin)) >= min(wanted, 0.99)

    return bisect.bisect_left(range(scores.shape[-1]), True, 2, key=is_enough) * scores.shape[1] * scores.shape[2]


def adastop(scores, batch=8, looks=5):
    """Returns AdaStop's verdicts and trials. An observation is a seed's mean over the tasks, since it has no strata."""
    from adastop import MultipleAgentsComparator

    verdicts, trials = [], []
    comparisons = np.array([(variant, 0) for variant in range(1, scores.shape[1])])
    for number, experiment in enumerate(scores.mean(2)):
        test = MultipleAgentsComparator(batch, looks, PERMUTATIONS, comparisons, alpha=LEVEL, seed=number)
        seeds = np.zeros(len(experiment), int)
        while not test.is_finished:
            seeds[np.unique(test.current_comparisons)] += batch
            test.partial_compare({name: row[: seeds[name]] for name, row in enumerate(experiment)}, verbose=False)
        verdicts.append([{"larger": BETTER, "smaller": WORSE}.get(one, OPEN) for one in test.decisions.values()])
        trials.append(seeds.sum() * scores.shape[2])
    return np.array(verdicts), np.array(trials)


def cases():
    for tasks, truths in [(7, [0]), (7, [-0.03]), (7, [-0.05]), (7, [-0.1]), (7, TABLE_1), (1, [-0.07])]:
        scores = like_table_1(np.random.default_rng(0), 2000 if len(truths) == 1 else 400, truths, tasks, 2 * CAP)
        yield f"{tasks} | " + ("Table 1's ten" if len(truths) > 1 else f"{truths[0]:g}"), scores, truths


def mean_and_error(trials):
    return f"{np.mean(trials):.0f} ± {scipy.stats.sem(trials):.0f}"


def trials():
    print("| Tasks | True differences | Power | Until decided | With equal seeds | Fixed seeds | Fewer than fixed |")
    print("|---" * 7 + "|")
    for title, scores, _ in cases():
        (verdicts, _, seeds), equal = run(scores[..., :CAP]), run(scores[..., :CAP], share=False)[2]
        ours, fixed = seeds.sum((1, 2)), fixed_trials(scores, MARGIN, reached := power(verdicts))
        cells = mean_and_error(ours), mean_and_error(equal.sum((1, 2))), str(fixed), f"{1 - ours.mean() / fixed:.0%}"
        print(f"| {title} | {reached:.0%} | {' | '.join(cells)} |", flush=True)
    print()


def peers():
    """AdaStop has no equivalence, so ours is switched off, and our cap is the lowest that has its power."""
    print("| Tasks | True differences | AdaStop | Until decided | Its cap | Fewer than AdaStop |")
    print("|---" * 6 + "|")
    for title, scores, truths in cases():
        few = scores[: 200 if len(truths) == 1 else 30]
        theirs, used = adastop(few)
        # Where AdaStop decides every time, its power says nothing of how low a cap would do.
        for cap in range(CAP if power(theirs) > 0.99 or not any(truths) else 10, 2 * CAP + 1, 5):
            ours, _, seeds = run(few[..., :cap], margin=0)
            if power(ours) >= power(theirs) or not any(truths):
                break
        cells = [
            f"{mean_and_error(trials)} ({power(verdicts):.0%})"
            for trials, verdicts in ((used, theirs), (seeds.sum((1, 2)), ours))
        ]
        print(f"| {title} | {' | '.join(cells)} | {cap} | {1 - seeds.sum() / used.sum():.0%} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (errors, failures, trials, peers)}
    for name in sys.argv[1:] or tables:
        tables[name]()
