"""Prints what Flower's own strategies make of an app, with its clients called in this process."""

import json
import sys
from importlib import import_module
from types import SimpleNamespace

from flwr.app import Context, RecordDict
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.supercore.task_identity import TaskIdentity
from task import first_weights

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
app = import_module(sys.argv[1])
config = json.loads(sys.argv[2])
contexts = {
    node: Context(1, node, {"data": path, "partition-id": node - 1}, RecordDict(), config)
    for node, path in enumerate(sys.argv[3:], 1)
}
at_server = Context(1, 0, {}, RecordDict(), config)

if app.__name__ == "with_messages":

    def deliver(messages, timeout):
        return [app.client(one, contexts[one.metadata.dst_node_id]) for one in messages]

    app.server(SimpleNamespace(get_node_ids=contexts.keys, send_and_receive=deliver), at_server)
    weights = app.server.result.arrays.to_numpy_ndarrays()
else:
    strategy = app.server_fn(at_server).strategy
    parameters = ndarrays_to_parameters(first_weights())
    for number in range(1, config["rounds"] + 1):
        asked = FitIns(parameters, strategy.on_fit_config_fn(number))
        results = [(None, app.Client(one).to_client().fit(asked)) for one in contexts.values()]
        parameters, _ = strategy.aggregate_fit(number, results, [])
    weights = parameters_to_ndarrays(parameters)
print(json.dumps([value for array in weights for value in array.tolist()]))
