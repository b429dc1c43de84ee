"""Which models to keep: every kind is trained on each fold, and mixed by its held-out free runs."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emulant.core.arrays import workers
from emulant.identification.arx import ARX
from emulant.identification.candidates import Recipe, normalised, recipes
from emulant.identification.members import Member
from emulant.identification.records import Record
from emulant.identification.shooting import LONGEST_SEGMENT, Prior, Shooting, Trained
from emulant.identification.training import Candidate, Trainer, choose_delays
from emulant.identification.validation import Baselines, Fold, baselines, folds_of
from emulant.identification.weighing import agreeing, consensus, held_out_misfits, odds

MEMBERS, _LONG_MEMBERS = 16, 3
_SEARCH_VALUES = 8192
_LARGEST_ARX = 16  # states


class Outcome(NamedTuple):
    delays: np.ndarray
    kept: list[Candidate]
    recipes: list[Recipe]
    shares: np.ndarray
    truth: np.ndarray  # of the held-out rows
    mean: np.ndarray  # the mixture's free runs there,
    spread: np.ndarray  # and the variance between its models
    baselines: Baselines
    probe_sd: np.ndarray  # between the models, on other inputs like those of the log


def search_rows(record: Record) -> np.ndarray:
    """All of a short record; of a long one, blocks that span it, from the calmest to the liveliest."""
    size = max(2 * LONGEST_SEGMENT, _SEARCH_VALUES // record.outputs.shape[1]) // 4
    if len(record) <= 4 * size:
        return np.arange(len(record))
    blocks = np.arange(len(record) // size * size).reshape(-1, size)
    values = np.hstack([record.inputs, record.filled().outputs])[blocks]
    liveliest = np.argsort(-values.var(axis=1).sum(axis=1))
    extremes = [
        liveliest[0],
        values.max(axis=1).sum(axis=1).argmax(),
        values.min(axis=1).sum(axis=1).argmin(),
    ]
    chosen = list(dict.fromkeys([*extremes, liveliest[len(liveliest) // 3], *liveliest]))[:4]
    return blocks[np.sort(chosen)].ravel()


def with_rest(record: Record) -> tuple[Record, np.ndarray]:
    """Lengthen the stillness that a recording begins with, if any. Also gives which rows are real.

    Otherwise a model may explain the first response as a transient from some far-fetched hidden state.
    """
    parts, real = [], []
    noise = np.nan_to_num(np.nanmedian(np.abs(np.diff(record.outputs, 2, axis=0)), axis=0))
    for start, end in record.spans():
        inputs, outputs = record.inputs[start:end], record.outputs[start:end]
        steady = int(np.argmax(np.abs(inputs - inputs[0]).max(axis=1) > 0.002))
        still = steady >= 8 and np.all(np.ptp(outputs[:steady], axis=0) <= np.minimum(0.01 + 4 * noise, 0.2))
        added = min(len(inputs) // 2, 200) * bool(still)
        # A few readings hold the model there, without counting as evidence of low noise.
        readings = np.where(np.arange(added)[:, None] % 10, np.nan, outputs[: max(steady, 1)].mean(axis=0))
        parts.append(
            Record(
                np.vstack([np.tile(inputs[0], (added, 1)), inputs]),
                np.vstack([readings, outputs]),
                np.zeros(1, int),
            )
        )
        real.append(np.arange(added + len(inputs)) >= added)
    return Record.joined(parts), np.concatenate(real)


def _arx_candidate(record: Record, filled: Record, lags: int) -> Candidate:
    order = lags * record.outputs.shape[1]
    model, shooting = ARX.fit(filled, lags).state_space().stabilised(order), Shooting(record)
    fit = normalised(shooting.run(model, np.zeros((len(record), order))))
    fixed = Prior(fit.model, fit.model._replace(weights=0 * fit.model.weights))
    return Candidate(fit, fixed).trained(shooting, 5)  # which moves only the start states


def _extended(fit: Trained, shooting: Shooting) -> Trained:
    """On the whole of a record that was searched only in part."""
    states = np.tile(fit.states.mean(axis=0), (len(shooting.record), 1))
    return shooting.run(fit.model, np.roll(shooting.run(fit.model, states).states, 1, axis=0))


def search(
    whole: Record,
    rng: np.random.Generator,
    advance: Callable[[float], None],
    earlier: Callable[[np.ndarray, Shooting], list[tuple[Recipe, Candidate]]] = lambda *_: [],
) -> Outcome:
    """`earlier` gives more candidates, for these delays and on this record."""
    rows = search_rows(whole)
    record, real = with_rest(whole) if len(rows) == len(whole) else (whole.take(rows), np.ones(len(rows), bool))
    delays = choose_delays(record, rng)
    whole = whole.delayed(delays)
    record = record.delayed(delays) if len(rows) == len(whole) else whole.take(rows)
    folds, kinds, shooting = (
        folds_of(record, real),
        recipes(record.inputs.shape[1], record.outputs.shape[1]),
        Shooting(record),
    )
    trainers = [Trainer(fold.hidden(record), fold.hidden(record.filled())) for fold in folds]
    orders = sorted({kind.order for kind in kinds}, reverse=True)
    jobs = list(itertools.product(orders, trainers))

    def train(job: tuple[int, Trainer], rng: np.random.Generator) -> list[tuple[Recipe, Candidate]]:
        # Even the start must not have seen the held-out rows: a large model never forgets them.
        order, trainer = job
        linear = trainer.linear(order, rng)
        trained = [(kind, trainer.following(kind, linear, rng)) for kind in kinds if kind.order == order]
        advance(0.85 / len(jobs))
        return trained

    trained = list(itertools.chain(*workers().map(train, jobs, rng.spawn(len(jobs)))))
    table = [[candidate for other, candidate in trained if other == kind] for kind in kinds]
    for kind, candidate in earlier(delays, shooting):
        kinds.append(kind)
        table.append([candidate.trained(part.whole, 50) for part in trainers])
    plain = baselines(folds, _LARGEST_ARX // record.outputs.shape[1])
    table.append(
        [_arx_candidate(fold.hidden(record), fold.hidden(record.filled()), plain.lags) for fold in folds]
    )
    kinds.append(Recipe("linear", table[-1][0].fit.states.shape[1]))

    predictions = np.concatenate(list(workers().map(_predictions, folds, zip(*table, strict=True))), axis=1)
    truth = record.outputs[np.concatenate([fold.rows for fold in folds])]
    held_out, sizes = held_out_misfits(predictions, truth), np.array([kind.size for kind in kinds])
    sizes[-1] = sizes.min()  # ARX has not been trained on its free runs, so it cannot have overfitted them
    table[-1] = [_arx_candidate(record, record.filled(), plain.lags)] * len(folds)
    indices, kept, shares = _finalists(table, held_out, sizes, shooting)
    shares, probe_sd = agreeing(
        [Member.of(candidate.fit) for candidate in kept], shares, record, np.exp(held_out.min()), rng
    )
    best = np.argsort(-shares)[
        : min(MEMBERS if len(rows) == len(whole) else _LONG_MEMBERS, np.sum(shares > 0.005))
    ]
    indices, kept, shares = indices[best], [kept[index] for index in best], shares[best] / shares[best].sum()
    kept = [
        candidate._replace(
            fit=Trained(candidate.fit.model, candidate.fit.states[real], candidate.fit.residuals[real])
        )
        for candidate in kept
    ]
    if len(rows) < len(whole):
        shooting = Shooting(whole, apply=workers().map)
        kept = [
            candidate._replace(fit=_extended(candidate.fit, shooting)).trained(shooting, 20)
            for candidate in kept
        ]
    advance(0.15)
    mean = consensus(predictions[indices], shares)
    spread = np.tensordot(shares, (predictions[indices] - mean) ** 2, 1)
    return Outcome(delays, kept, [kinds[index] for index in indices], shares, truth, mean, spread, plain, probe_sd)


def _predictions(fold: Fold, candidates: tuple[Candidate, ...]) -> np.ndarray:
    return fold.predictions([Member.of(candidate.fit) for candidate in candidates])


def _finalists(
    table: list[list[Candidate]], held_out: np.ndarray, sizes: np.ndarray, shooting: Shooting
) -> tuple[np.ndarray, list[Candidate], np.ndarray]:
    """The likeliest candidates, once they have seen the held-out rows too, with their rows of the table and their odds."""

    def chances(indices: np.ndarray, candidates: list[Candidate]) -> np.ndarray:
        misfits = np.array([candidate.misfit for candidate in candidates])
        return odds(shooting.record, held_out[indices], misfits, sizes[indices])

    indices, candidates = np.repeat(np.arange(len(table)), len(table[0])), list(itertools.chain(*table))
    best = np.argsort(-chances(indices, candidates))[: 8 * len(table[0])]
    refitted = list(workers().map(lambda index: candidates[index].trained(shooting, 30), best))
    return indices[best], refitted, chances(indices[best], refitted)
