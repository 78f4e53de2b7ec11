"""Looks up all that a job names in the coordinator's tables, so that a gap shows before any site has paid."""

from fl_core.job.schema import Job
from fl_server.strategy.rules.table import rule_called
from fl_server.strategy.server_optimizer import server_optimizer_of


def require_built(job: Job) -> None:
    rule_called(job.aggregation.rule)
    server_optimizer_of(job.aggregation)
