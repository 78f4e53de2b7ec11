"""Flower's side of the benchmarks. Its own Python runs this, with JSON arguments, and it answers in JSON."""

import json
import logging
import sys
import time
import tracemalloc

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.compat.common.recorddict_compat import arrayrecord_to_parameters, parameters_to_arrayrecord
from flwr.server import LegacyContext, ServerConfig
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.strategy.aggregate import aggregate_trimmed_avg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD
from flwr.server.workflow.constant import Key as WorkflowKey
from flwr.supercore.task_identity import TaskIdentity


def context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class Fixed(NumPyClient):
    def __init__(self, update: np.ndarray) -> None:
        self.update = update

    def fit(self, parameters: list[np.ndarray], config: dict) -> tuple[list[np.ndarray], int, dict]:
        return [self.update], 1000, {}


class Grid:
    """Hands each message straight to its client. The first `dropouts` vanish when they should upload."""

    def __init__(self, updates: np.ndarray, dropouts: int) -> None:
        self.contexts = {node: context(node) for node in range(10, 10 + len(updates))}
        self.app = ClientApp(lambda context: Fixed(updates[context.node_id - 10]).to_client(), mods=[secaggplus_mod])
        self.gone, self.uploaded = range(10, 10 + dropouts), 0

    def send_and_receive(self, messages: list[Message], timeout: float | None = None) -> list[Message]:
        return [self._reply(message) for message in messages]

    def _reply(self, message: Message) -> Message:
        node, asked = message.metadata.dst_node_id, message.content.config_records[RECORD_KEY_CONFIGS]
        if node in self.gone and asked[Key.STAGE] == Stage.COLLECT_MASKED_VECTORS:
            return Message(Error(0), reply_to=message)
        # Clients change what they are sent, and several are sent the same object.
        records = {name: type(record)(dict(record)) for name, record in message.content.items()}
        message.content = RecordDict(records)
        reply = self.app(message, self.contexts[node])
        self.uploaded += sum(map(len, reply.content.config_records[RECORD_KEY_CONFIGS].get(Key.MASKED_PARAMETERS, [])))
        return reply


def secure_sum(clients: int, parameters: int, dropouts: int) -> dict[str, float]:
    updates = np.random.default_rng(0).normal(0, 0.01, (clients, parameters)).astype(np.float32)
    grid, strategy = Grid(updates, dropouts), FedAvg(min_available_clients=clients)
    server = LegacyContext(context(1), ServerConfig(num_rounds=1), strategy)
    for node in grid.contexts:
        server.client_manager.register(GridClientProxy(node, grid, 1))
    first = ndarrays_to_parameters([np.zeros(parameters, np.float32)])
    server.state.array_records[MAIN_PARAMS_RECORD] = parameters_to_arrayrecord(first, True)
    server.state.config_records[MAIN_CONFIGS_RECORD] = ConfigRecord({WorkflowKey.CURRENT_ROUND: 1})
    began = time.process_time()
    SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=2 * clients // 3 + 1)(grid, server)
    seconds = time.process_time() - began
    (mean,) = parameters_to_ndarrays(arrayrecord_to_parameters(server.state.array_records[MAIN_PARAMS_RECORD], True))
    np.testing.assert_allclose(mean, updates[dropouts:].mean(axis=0), atol=1e-4)
    return {"seconds": seconds, "bytes": grid.uploaded / (clients - dropouts) / parameters}


def trim(clients: int, parameters: int, trimmed: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    results = [([rng.standard_normal(parameters, np.float32)], 1) for _ in range(clients)]
    tracemalloc.start()
    began = time.process_time()
    (mean,) = aggregate_trimmed_avg(results, (trimmed + 0.01) / clients)
    seconds = time.process_time() - began
    return {"seconds": seconds, "vectors": tracemalloc.get_traced_memory()[1] / mean.nbytes, "first": float(mean[0])}


if __name__ == "__main__":
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    logging.getLogger("flwr").setLevel(logging.ERROR)
    work, repeats, *arguments = json.loads(sys.argv[1])
    print(json.dumps([{"secure_sum": secure_sum, "trim": trim}[work](*arguments) for _ in range(repeats)]))
