"""A Flower app that sums four clients' fixed updates with SecAgg+, and writes down how long each round took."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import Context
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import arrayrecord_to_parameters
from flwr.server import Grid, LegacyContext, ServerApp, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD


class Fixed(NumPyClient):
    def fit(self, parameters: list[np.ndarray], config: dict) -> tuple[list[np.ndarray], int, dict]:
        return [parameters[0] + np.float32(0.01)], 1000, {}


client = ClientApp(lambda context: Fixed().to_client(), mods=[secaggplus_mod])
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, seconds = context.run_config, []

    def timed(grid: Grid, context: Context) -> None:
        began = time.monotonic()
        SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=3)(grid, context)
        seconds.append(time.monotonic() - began)

    first = ndarrays_to_parameters([np.zeros(config["parameters"], np.float32)])
    strategy = FedAvg(min_fit_clients=4, min_available_clients=4, fraction_evaluate=0, initial_parameters=first)
    legacy = LegacyContext(context, ServerConfig(num_rounds=config["rounds"]), strategy)
    DefaultWorkflow(fit_workflow=timed)(grid, legacy)
    (model,) = parameters_to_ndarrays(arrayrecord_to_parameters(legacy.state.array_records[MAIN_PARAMS_RECORD], True))
    np.testing.assert_allclose(model, 0.01 * config["rounds"], atol=1e-4)
    Path(config["out"]).write_text(json.dumps(seconds))
