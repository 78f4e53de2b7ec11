"""The operator's pages. They only show: every button calls the REST API.

They may import the API and the views, and their templates are in `templates/pages`. Start with `jobs`.
"""

from fastapi import APIRouter

from dashboard.pages import assets, comparison, downloads, fleet, jobs, login, model_cards, rounds, submitting

router = APIRouter()
for part in (assets, comparison, downloads, fleet, jobs, login, model_cards, rounds, submitting):
    router.include_router(part.router)
