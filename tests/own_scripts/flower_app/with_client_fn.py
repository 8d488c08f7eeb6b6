import task
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp


class Client(NumPyClient):
    def __init__(self, context):
        self.own_context = context

    def get_parameters(self, config):
        return task.first_weights()

    def fit(self, parameters, config):
        weights, rows, loss = task.train(parameters, self.own_context, config["lr"])
        return weights, rows, {"train_loss": loss, "note": "no number"}

    def evaluate(self, parameters, config):
        loss, rows, error = task.evaluate(parameters, self.own_context)
        return loss, rows, {"mae": error}


def server_fn(context):
    def configure(number):
        return {"lr": context.run_config["lr"] / number}

    return ServerAppComponents(strategy=FedAvg(on_fit_config_fn=configure))


client = ClientApp(client_fn=lambda context: Client(context).to_client())
server = ServerApp(server_fn=server_fn)
