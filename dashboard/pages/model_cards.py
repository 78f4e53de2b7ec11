"""The page of a job's model card."""

from fastapi import APIRouter, Request, Response

from dashboard.context import TheServer
from dashboard.model_card.building import model_card
from dashboard.model_card.rendering import template_values
from dashboard.pages.rendering import render

router = APIRouter()


@router.get("/jobs/{id}/model-card")
def model_card_page(id: str, request: Request, server: TheServer) -> Response:
    return render(request, "model_card", **template_values(model_card(server, id)))
