"""Puts a job's card together from the coordinator's store."""

import json

from dashboard.model_card.card import Evaluation, ModelCard, ModelSummary
from dashboard.model_card.coordinator_figures import measured_at_the_coordinator
from dashboard.model_card.site_figures import measured_at_the_sites
from dashboard.model_card.spending import privacy_notes, sites_of
from dashboard.model_card.task_words import task_summary
from fl_core.base.durations import plain_number
from fl_core.base.errors import ConflictError, StorageError
from fl_core.review.protections import attack_words, protections
from fl_server.server import Server
from fl_server.store.jobs import StoredJob


def model_card(server: Server, job_id: str) -> ModelCard:
    """It may be slow: it adds up each site's ledger, and the first time it may measure the model again."""
    stored = server.jobs.get(job_id)
    if not stored.job.trains:
        raise ConflictError(f"Job {stored.id} is of the kind {stored.job.kind}, so it has no model and no model card.")
    if stored.ended_at is None:
        early = f"Job {stored.id} has not ended, so it has no model card yet."
        raise ConflictError(f"{early} `shieldwall job watch` waits for its end.", on_a_page=early)
    if stored.rounds_completed == 0:
        raise ConflictError(f"Job {stored.id} committed no round, so it has no trained model and no model card.")
    job = stored.job
    return ModelCard(
        job_id=stored.id,
        name=job.name,
        status=stored.status,
        detail=stored.detail,
        rounds=job.rounds,
        rounds_completed=stored.rounds_completed,
        repaired=stored.is_repaired,
        ended_at=stored.ended_at,
        release=stored.release,
        task=task_summary(job),
        model=ModelSummary(
            name=job.model.name,
            parameters=stored.parameters,
            sha256=_sha256(server, stored),
            started_from=job.model.init,
        ),
        protections=protections(job, lacks_repair=not stored.is_repaired),
        sites=sites_of(server, stored),
        privacy_notes=privacy_notes(job),
        evaluation=_evaluation(server, stored),
        job=json.loads(job.to_json()),
        job_notes=_job_notes(stored),
    )


def _sha256(server: Server, stored: StoredJob) -> str:
    found = server.history.checkpoints(stored.id, offset=stored.latest_version, limit=1)
    if [checkpoint.version for checkpoint in found] != [stored.latest_version]:
        raise StorageError(f"The store lacks some checkpoints of job {stored.id}. Restore it from a backup.")
    return found[0].sha256


def _evaluation(server: Server, stored: StoredJob) -> Evaluation:
    job = stored.job
    if job.evaluates_at_clients:
        found = measured_at_the_sites(job, server.jobs.evaluations(stored.id))
    else:
        found = measured_at_the_coordinator(server, stored)
    if found.after_round is None:
        return found
    if found.after_round != stored.latest_version:
        found.notes.insert(
            0,
            f"The final model was not measured. These figures are of version {found.after_round}, "
            f"and the final model is version {stored.latest_version}.",
        )
    if job.evaluation.attack:
        found.attack = attack_words(job.evaluation.attack.model_dump())
    return found


def _job_notes(stored: StoredJob) -> list[str]:
    """An operator can change these two while the job runs."""
    submitted = stored.job.clients
    notes = []
    if stored.pacing.minimum != submitted.minimum:
        notes.append(f"An operator later changed clients.minimum to {stored.pacing.minimum}.")
    if stored.pacing.deadline_seconds != submitted.deadline_seconds:
        notes.append(
            f"An operator later changed clients.deadline_seconds to {plain_number(stored.pacing.deadline_seconds)}."
        )
    return notes
