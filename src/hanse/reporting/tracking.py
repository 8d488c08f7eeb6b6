"""A run's figures for TensorBoard and MLflow, where the local file asks for that."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import time

from hanse import events
from hanse.core import extras
from hanse.core.errors import InputError
from hanse.kind import Emit
from hanse.machine import Tracking

Sink = Callable[[int, Mapping[str, float]], object]
"""Takes a step and its figures, and gives them to a tracker."""


@contextmanager
def passed_on(settings: Tracking, home: Path, name: str, listener: Emit) -> Iterator[Emit]:
    """Give a listener that tells `listener` of each event, and the trackers of its figures.

    A tracker that fails later on is dropped with a warning. It is no reason to lose a run.
    """
    with ExitStack() as stack:
        sinks: dict[str, Sink] = {}
        if settings.tensorboard:
            sinks["TensorBoard"] = stack.enter_context(_tensorboard(home / settings.tensorboard))
        if settings.mlflow:
            sinks["MLflow"] = stack.enter_context(
                _mlflow(settings.mlflow, settings.experiment, name, listener)
            )

        def emit(event: events.Event) -> None:
            listener(event)
            found = _figures(event)
            if not found:
                return
            for title, sink in list(sinks.items()):
                try:
                    sink(*found)
                except Exception as error:
                    del sinks[title]
                    listener(events.Warned(f"{title} gets no more figures: {error}"))

        yield emit


def _figures(event: events.Event) -> tuple[int, Mapping[str, float]] | None:
    """Give the step and the figures of an event that has any."""
    match event:
        case events.Scored(step):
            return step, event.measured
        case events.Spent(epsilon, step=step):
            return step, {"epsilon": epsilon}
        case events.Stepped(step) | events.Trained(step):
            each = {key: getattr(event, key, None) for key in ("loss", "seconds", "parties")}
            return step, {key: value for key, value in each.items() if value is not None}
    return None


@contextmanager
def _tensorboard(folder: Path) -> Iterator[Sink]:
    extras.require("tensorboardX", "track", "track.tensorboard")
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), flush_secs=2) as writer:
        yield lambda step, figures: [writer.add_scalar(*one, step) for one in figures.items()]


@contextmanager
def _mlflow(address: str, experiment: str, name: str, listener: Emit) -> Iterator[Sink]:
    extras.require("mlflow", "track", "track.mlflow")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # Its link to the run has an emoji, which not every standard output can encode.
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    # A folder is the only store that mlflow-skinny can keep without a server.
    os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    from mlflow import MlflowClient, MlflowException
    from mlflow.entities import Metric

    try:
        client = MlflowClient(address)
        found = client.get_experiment_by_name(experiment)
        experiment_id = found.experiment_id if found else client.create_experiment(experiment)
        run = client.create_run(experiment_id, run_name=name).info.run_id
    except (MlflowException, OSError) as error:
        raise InputError(f"Cannot use track.mlflow: {error}") from None

    def sink(step: int, figures: Mapping[str, float]) -> None:
        client.log_batch(run, [Metric(*one, int(1000 * time()), step) for one in figures.items()])

    status = "FAILED"
    try:
        yield sink
        status = "FINISHED"
    finally:
        try:
            client.set_terminated(run, status)
        except Exception as error:
            listener(events.Warned(f"MLflow was not told that the run has ended: {error}"))
