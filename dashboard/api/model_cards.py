"""The model card of a job that has ended."""

from fastapi import APIRouter, Response

from dashboard.context import TheServer
from dashboard.model_card.building import model_card
from dashboard.model_card.card import ModelCard
from dashboard.model_card.rendering import as_markdown

router = APIRouter(tags=["jobs"])

_MARKDOWN = {"content": {"text/markdown": {"schema": {"type": "string"}}}}


@router.get("/jobs/{id}/model-card")
def show_model_card(id: str, server: TheServer) -> ModelCard:
    """A job has one once it has ended, if it committed a round. It may be slow."""
    return model_card(server, id)


@router.get("/jobs/{id}/model-card.md", response_class=Response, responses={200: _MARKDOWN})
def show_model_card_as_markdown(id: str, server: TheServer) -> Response:
    return Response(as_markdown(model_card(server, id)), media_type="text/markdown")
