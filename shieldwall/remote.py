"""The operator's side of the REST API."""

import functools
import hashlib
import os
import ssl
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from dashboard.model_card.card import ModelCard
from dashboard.schemas import Comparison, JobView, KeptModel, SiteInJob, Submission
from dashboard.tls import local_trust
from fl_core.base.addresses import is_loopback
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import is_in_use
from fl_core.job.schema import Job
from fl_server.records.rounds import ENDED, RoundRecord
from fl_server.store.folder import ServerFolder
from fl_server.store.invitations import UnusedInvitation
from fl_server.store.pruning import Pruned
from fl_server.strategy.quarantine import Suspicion

_WATCH_SECONDS = 0.5
_PAGE = 200


class UnreachableError(ShieldwallError):
    pass


class OlderCoordinatorError(InputError):
    """It lacks the route."""


class Remote:
    def __init__(
        self, url: str, token: str, *, folder: ServerFolder | None = None, patience_seconds: float = 15
    ) -> None:
        """Waits that long for a coordinator that is still starting."""
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        local = is_loopback(base.host)
        if not (base.scheme == "https" or (base.scheme == "http" and local)):
            raise InputError(
                f"--url {url}: use https://, or http:// on loopback, so that the token is not sent in the clear."
            )
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token holds characters that no token has. Copy it again.")
        self._url, self._folder, self._patience_seconds = url, folder, patience_seconds
        headers = {"Authorization": f"Bearer {token}"}
        timeout = httpx.Timeout(600, connect=10)
        # The default context reads SSL_CERT_FILE, which may name the federation's authority.crt.
        trust = local_trust(folder) if folder else ssl.create_default_context()
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1", headers=headers, timeout=timeout, trust_env=not local, verify=trust
        )

    @classmethod
    def find(cls, server_dir: Path | None, url: str | None) -> "Remote":
        if server_dir and not url:
            folder = ServerFolder.open(server_dir)
            return cls(folder.settings.local_url, folder.operator_token(), folder=folder)
        if url and not server_dir and (token := os.environ.get("SHIELDWALL_TOKEN", "").strip()):
            return cls(url, token)
        raise InputError("Give either --server-dir, or --url with the token in SHIELDWALL_TOKEN.")

    def get(self, path: str, **query: Any) -> Any:
        return self._request("GET", path, params=query).json()

    def get_all(self, path: str) -> list[Any]:
        found: list[Any] = []
        while len(page := self.get(path, offset=len(found), limit=_PAGE)) == _PAGE:
            found += page
        return found + page

    def post(self, path: str, body: Any = None) -> Any:
        response = self._request("POST", path, json=body)
        return response.json() if response.content else None

    def submit(self, job: Job) -> Submission:
        document = job.model_dump(mode="json", exclude_unset=True)
        if file := job.model.init_file:
            content = file.read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            self._request("PUT", f"/models/{digest}", content=content)
            document["model"]["init"] = f"sha256:{digest}"
        return Submission.model_validate(self.post("/jobs", document))

    def job(self, job_id: str) -> JobView:
        return JobView.model_validate(self.get(_job_path(job_id)))

    def cancel(self, job_id: str) -> JobView:
        return JobView.model_validate(self.post(f"{_job_path(job_id)}/cancel"))

    def pause(self, job_id: str) -> JobView:
        return JobView.model_validate(self.post(f"{_job_path(job_id)}/pause"))

    def resume(self, job_id: str) -> JobView:
        return JobView.model_validate(self.post(f"{_job_path(job_id)}/resume"))

    def update(self, job_id: str, *, deadline_seconds: float | None = None, minimum: int | None = None) -> JobView:
        change = {"deadline_seconds": deadline_seconds, "minimum": minimum}
        return JobView.model_validate(self._request("PATCH", _job_path(job_id), json=change).json())

    def revoke(self, name: str, *, keep_invitation: bool = False) -> None:
        self._request("POST", f"/clients/{_segment(name)}/revoke", params={"keep_invitation": keep_invitation})

    def invitations(self) -> list[UnusedInvitation]:
        return list(map(UnusedInvitation.model_validate, self.get_all("/invitations")))

    def withdraw(self, name: str) -> None:
        self.post(f"/invitations/{_segment(name)}/withdraw")

    def models(self, job_id: str) -> list[KeptModel]:
        return list(map(KeptModel.model_validate, self.get_all(f"{_job_path(job_id)}/models")))

    def prune(self, job_id: str | None = None, *, dry_run: bool = False) -> Pruned:
        query: dict[str, Any] = {"dry_run": dry_run}
        if job_id is not None:
            query["job"] = job_id
        return Pruned.model_validate(self._request("POST", "/prune", params=query).json())

    def sites(self, job_id: str) -> list[SiteInJob]:
        return list(map(SiteInJob.model_validate, self.get_all(f"{_job_path(job_id)}/sites")))

    def job_file(self, job_id: str) -> str:
        return self._request("GET", f"{_job_path(job_id)}/file").text

    def compare(self, job_ids: Sequence[str]) -> Comparison:
        return Comparison.model_validate(self.get("/comparison", job=list(job_ids)))

    def revoke_token(self, token_id: str) -> None:
        self.post(f"/tokens/{_segment(token_id)}/revoke")

    def rounds(self, job_id: str, after: int = 0) -> list[RoundRecord]:
        records: list[RoundRecord] = []
        while page := self.get(f"{_job_path(job_id)}/rounds", after=records[-1].round if records else after):
            records += _ROUNDS.validate_python(page)
        return records

    def suspicions(self, job_id: str) -> list[Suspicion]:
        return list(map(Suspicion.model_validate, self.get(f"{_job_path(job_id)}/suspicions")))

    def release(self, name: str) -> JobView:
        return JobView.model_validate(self.post(f"/clients/{_segment(name)}/release"))

    def model(self, job_id: str, which: str = "latest") -> bytes:
        return self._request("GET", f"{_job_path(job_id)}/model", params={"round": which}).content

    def model_card(self, job_id: str) -> ModelCard:
        return ModelCard.model_validate(self.get(f"{_job_path(job_id)}/model-card"))

    def model_card_markdown(self, job_id: str) -> str:
        return self._request("GET", f"{_job_path(job_id)}/model-card.md").text

    def follow(self, job_id: str) -> Iterator[tuple[JobView, list[RoundRecord]]]:
        """The job and its newly closed rounds, until it ends. It outlasts a restart of the coordinator."""
        view, seen = self.job(job_id), 0
        while True:
            try:
                view = self.job(job_id)
                closed = list(takewhile(functools.partial(_is_settled, view), self.rounds(job_id, seen)))
            except UnreachableError:
                view, closed = (
                    view.model_copy(update={"status": "waiting", "waiting_for": "the coordinator to come back"}),
                    [],
                )
            seen = closed[-1].round if closed else seen
            yield view, closed
            if view.status in ENDED:
                return
            time.sleep(_WATCH_SECONDS)

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        give_up = time.monotonic() + self._patience_seconds
        while True:
            try:
                # While the coordinator is down, any local user could be listening on its port for the token.
                if self._folder and not is_in_use(self._folder.path):
                    raise httpx.ConnectError("the coordinator is stopped")
                return _checked(self._http.request(method, path, **options))
            except httpx.TransportError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise InputError(
                        f"The certificate of {self._url} is not trusted ({error}). "
                        "If it is the coordinator's own, set SSL_CERT_FILE to a copy of its authority.crt."
                    ) from None
                # Only a request that never arrived is safe to send again.
                if not isinstance(error, httpx.ConnectError) or time.monotonic() >= give_up:
                    raise UnreachableError(
                        f"No answer from {self._url} ({error}). Is `shieldwall server run` running?"
                    ) from None
            time.sleep(0.2)


_ROUNDS = TypeAdapter(list[RoundRecord])


def _is_settled(view: JobView, record: RoundRecord) -> bool:
    """A round is shown once, so it is held back while its evaluation is on the way."""
    if view.status in ENDED or record.status == "abandoned":
        return True
    return (
        record.version is not None and record.version <= view.latest_version and record.version not in view.evaluating
    )


def _job_path(job_id: str) -> str:
    return f"/jobs/{_segment(job_id)}"


def _segment(text: str) -> str:
    if not text.strip(". ") or "/" in text:
        raise InputError(f"'{text}' is not an id or a client's name.")
    return quote(text.strip(), safe="")


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    is_json = response.headers.get("content-type") == "application/json"
    detail = str(response.json().get("detail")) if is_json else f"{response.url} answered {response.status_code}."
    # Its own errors name what is missing. These words are the web framework's.
    if detail in ("Not Found.", "Method Not Allowed."):
        raise OlderCoordinatorError(f"The coordinator has no {response.url.path}. Upgrade it, and start it again.")
    raise InputError(detail) if response.is_client_error else ShieldwallError(detail)
