"""DeepHit on 32 sites' synthetic rows, against pycox with the same network, batches and stopping rule."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torchtuples
from pycox.models import DeepHitSingle

from fedsurv.models import deephit, networks
from fedsurv.models.central import fit_central
from fedsurv.models.model import Model
from fedsurv.results.rehearsal import SplitOptions
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.metrics import antolini_c
from fedsurv.stats.timegrid import interval_of
from fedsurv.tables.cohort import Cohort
from fedsurv.tables.intake import validate_cohort
from fedsurv.tables.table import Table
from fedsurv_server.simulation.demo import demo_frame, demo_study
from fedsurv_server.simulation.simulate import federate
from fedsurv_server.simulation.splits import Splitter
from speed.measure import Row, duration

SITES, SEEDS = 32, 5
# About as many steps as fedsurv waits for a gain. pycox's own default, ten epochs, takes longer.
PATIENCE_EPOCHS = 3
SAME_C_INDEX = 0.005


def against_pycox(folder: Path) -> Iterator[Row]:
    study, table = demo_study("syndsurv").with_model("deephit"), Table("FLCHAIN", demo_frame())
    split = Splitter(SplitOptions(sites=SITES), table, validate_cohort(study, table)).split(0)
    rows, test = (
        federate(study.with_model("cox"), split.sites, seed=0).findings.fit.synthetic.rows,
        split.test,
    )
    fit_central(study, rows[np.arange(100)], 0)  # torch loads much on its first step
    measured = []
    for seed in range(SEEDS):
        started = time.perf_counter()
        model = fit_central(study, rows, seed, clip=True).model
        fits = (time.perf_counter() - started, model.curves(test.values)), _pycox(model, rows, test, seed)
        measured.append([(seconds, antolini_c(test.time, test.event, curves)) for seconds, curves in fits])
    (ours, our_c), (theirs, their_c) = np.mean(measured, axis=0)
    yield Row(
        f"DeepHit on {len(rows):,} synthetic rows",
        f"{duration(ours)}, C-index {our_c:.3f}",
        f"pycox: {duration(theirs)}, C-index {their_c:.3f}",
        "No slower, to the same C-index",
        bool(ours <= theirs and our_c >= their_c - SAME_C_INDEX),
    )


def _pycox(like: Model, rows: Cohort, test: Cohort, seed: int) -> tuple[float, GridCurves]:
    torch.manual_seed(seed)
    started, settings = time.perf_counter(), deephit.DeepHit.defaults
    features = like.design.matrix(rows.values).astype("float32")
    labels = interval_of(rows.time, like.edges), rows.event.astype("float32")
    aside = np.random.default_rng(seed).permutation(len(rows)) % networks.VALIDATION_FOLDS == 0
    training, validation = (
        (features[part], tuple(each[part] for each in labels)) for part in (~aside, aside)
    )
    net = torchtuples.practical.MLPVanilla(
        features.shape[1], list(deephit.HIDDEN), len(like.edges) - 1, False, settings["dropout"]
    )
    optimiser = torchtuples.optim.Adam(settings["learning_rate"])
    model = DeepHitSingle(net, optimiser, alpha=settings["likelihood_share"], sigma=settings["ranking_scale"])
    stopping = torchtuples.callbacks.EarlyStopping(patience=PATIENCE_EPOCHS)
    model.fit(
        *training, networks.BATCH, 200, [stopping], False, val_data=validation, val_batch_size=networks.BATCH
    )
    seconds = time.perf_counter() - started
    survival = model.predict_surv(like.design.matrix(test.values).astype("float32"))
    return seconds, GridCurves(like.edges, np.column_stack([np.ones(len(test)), survival]))
