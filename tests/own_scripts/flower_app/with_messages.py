import task
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    config = message.content["config"]
    start = message.content["arrays"].to_numpy_ndarrays()
    weights, rows, loss = task.train(start, context, config["lr"] / config["server-round"])
    metrics = MetricRecord({"num-examples": rows, "train_loss": loss})
    reply = RecordDict({"arrays": ArrayRecord(weights), "metrics": metrics})
    return Message(reply, reply_to=message)


@client.evaluate()
def evaluate(message, context):
    loss, rows, error = task.evaluate(message.content["arrays"].to_numpy_ndarrays(), context)
    metrics = MetricRecord({"num-examples": rows, "loss": loss, "mae": error})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    config = ConfigRecord({"lr": context.run_config["lr"]})
    first = ArrayRecord(task.first_weights())
    server.result = FedAvg().start(grid, first, context.run_config["rounds"], train_config=config)
