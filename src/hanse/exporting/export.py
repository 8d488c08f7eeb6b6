"""Reads a run's model file, and writes the ONNX file."""

import json
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.exporting import answers, networks, trees
from hanse.exporting.columns import Columns
from hanse.exporting.graph import PRODUCER, OnnxGraph, Value
from hanse.models import catalogue
from hanse.runtime import prediction
from hanse.training import forest_file
from hanse.training.model_file import Header

_WHOLE_MODELS = "horizontal", "swarm"
"""In these kinds of job, one party's file holds all of the model."""


def export(run: Path, out: Path) -> None:
    """Write a run's model as ONNX. Of existing files, only an earlier export is replaced."""
    if out.suffix != ".onnx":
        raise InputError(f"The file to write must end in .onnx, and {out} does not.")
    if out.exists() and not _is_an_export(out):
        raise InputError(
            f"{out} exists, and is not a model that Hanse exported. Use another --out."
        )
    kind, files = prediction.model_files(run)
    if kind not in _WHOLE_MODELS:
        raise InputError(
            f"Only the model of a horizontal job or a swarm can be exported, and this job is of "
            f"the kind {kind!r}. Use hanse predict."
        )
    path = next(iter(files.values()))
    header, tensors = storage.read_tensors(path, Header)
    schema = header.preprocessing
    graph = OnnxGraph()
    columns = Columns(graph, header.reading)
    answers.add(graph, _outputs(graph, columns, path, header, tensors), schema, columns)
    columns.mark_unseen()
    metadata = {"task": schema.task, "label": schema.label.name if schema.label else ""}
    if classes := schema.label_spec.classes:
        metadata["classes"] = json.dumps(list(classes), ensure_ascii=False)
    model = graph.finished(metadata)
    onnx.checker.check_model(model, full_check=True)
    with storage.writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    storage.write(out, model.SerializeToString())


def _outputs(
    graph: OnnxGraph, columns: Columns, path: Path, header: Header, tensors: storage.Tensors
) -> Value:
    match header.model:
        case catalogue.Linear():
            return networks.linear(graph, columns.inputs(header.preprocessing), tensors)
        case catalogue.Mlp() | catalogue.Cnn():
            return networks.network(graph, columns.inputs(header.preprocessing), tensors)
        case catalogue.JointTrees():
            forest = forest_file.read(path).forest
            return trees.margins(graph, columns, header.preprocessing, forest)
    raise InputError(
        f"A model of the kind {header.model.kind!r} cannot be exported, as 'linear', 'trees', "
        "'mlp' and 'cnn' can. Its weights are in model.safetensors."
    )


def _is_an_export(path: Path) -> bool:
    try:
        return bool(onnx.load(path, load_external_data=False).producer_name == PRODUCER)
    except (OSError, DecodeError):
        return False
