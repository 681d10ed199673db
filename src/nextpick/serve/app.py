"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry
from pydantic_core import to_json
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import Route

from nextpick.errors import InputError
from nextpick.serve import messages
from nextpick.serve.batching import answers_to
from nextpick.serve.guard import Guard
from nextpick.serve.models import Models
from nextpick.serve.page import add_page
from nextpick.serve.queues import Queues
from nextpick.serve.segment import add_segment
from nextpick.serve.served_model import ServedModel
from nextpick.serve.shortcut import Shortcut
from nextpick.serve.status import Status
from nextpick.serve.watcher import Watcher
from nextpick.serve.writing import Reception, add_writing

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    400: {"model": messages.Problem, "description": "The body cannot be read."},
    401: {"model": messages.Problem, "description": "The token is missing or wrong."},
    403: {"model": messages.Problem, "description": "There is no token, and the request may come from elsewhere."},
    413: {"description": f"The body is over {messages.MAX_BODY:,} bytes."},
    422: {"model": messages.Problem, "description": "The detail names the field that is wrong."},
    503: {"model": messages.Problem, "description": "The model is warming up, or the queue is full."},
}


def create_app(watchers: Sequence[Watcher], token: str | None = None) -> FastAPI:
    """The routes over what the `watchers` have loaded. With a `token`, those that reveal anything ask for it."""
    registry = CollectorRegistry()
    models = Models(watchers)
    status = Status(models, registry)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        for watcher in watchers:
            watcher.start()
        reporting = asyncio.create_task(status.keep_current())
        yield
        reporting.cancel()
        for watcher in watchers:
            watcher.stop()

    # The interactive docs are off because they load scripts from the internet.
    app = FastAPI(title="nextpick", version=version("nextpick"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(InputError, _invalid)
    _add_lists(app, models)
    reception = Reception(models, registry)
    add_writing(app, reception, _PROBLEMS)
    add_segment(app, reception, token)
    _add_status(app, models, status)
    add_page(app, models)
    routes = {route.path for route in app.routes if isinstance(route, Route)}
    # A request meets the last of these first.
    app.add_middleware(Queues)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=messages.MAX_BODY)
    app.add_middleware(Shortcut, models=models)
    app.add_middleware(Guard, token=token, routes=routes, registry=registry)
    return app


def _add_lists(app: FastAPI, models: Models) -> None:
    @app.post("/recommend", response_model=messages.ItemList, responses=_PROBLEMS)
    def recommend(message: messages.ListRequest) -> Response:
        """One list, for a known user, a history, both or neither."""
        return Response(answers_to(models, [message])[0], media_type="application/json")

    @app.post("/recommend/batch", response_model=messages.ItemLists, responses=_PROBLEMS)
    def recommend_batch(message: messages.BatchRequest) -> Response:
        """One list for each query, in their order."""
        served = models.served(message.model)
        return _answer(served, lists=served.lists(message.queries, message))

    @app.post("/rank", response_model=messages.ItemList, responses=_PROBLEMS)
    def rank(message: messages.RankRequest) -> Response:
        """The given items, in order for one user."""
        served = models.served(message.model)
        return _answer(served, **served.rank(message))

    @app.post("/audience", response_model=messages.Members, responses=_PROBLEMS)
    def audience(message: messages.AudienceRequest) -> Response:
        """The likeliest users for each of some items, or for any item of a group. It goes through all users."""
        served = models.served(message.model)
        return _answer(served, **served.audience(message))

    @app.post("/why", response_model=messages.WhyAnswer, responses=_PROBLEMS)
    def why(message: messages.WhyRequest) -> Response:
        """Why an item is, or is not, in the list that the same body gets."""
        served = models.served(message.model)
        return _answer(served, **served.why(message).model_dump())

    @app.post("/similar", response_model=messages.ItemList, responses=_PROBLEMS)
    def similar(message: messages.SimilarRequest) -> Response:
        """Items related to one item."""
        served = models.served(message.model)
        return _answer(served, items=served.related(message))

    @app.post("/trending", response_model=messages.ItemList, responses=_PROBLEMS)
    def trending(message: messages.TrendingRequest) -> Response:
        """What is taken most just now, and above its usual rate."""
        served = models.served(message.model)
        return _answer(served, items=served.trending(message))


def _add_status(app: FastAPI, models: Models, status: Status) -> None:
    @app.get("/health", responses={503: _PROBLEMS[503]})
    async def health() -> dict[str, Any]:
        """200 once every model answers at full speed. `refused` says why files are not in use as they stand.

        `model_id` is that of the first model, and `unmatched` counts the ids in the server's item lists that it does
        not have. `models` has both for each model with a name. `status` is `degraded` while anything is refused.
        """
        named = {name: _health_of(models.loaded(name)) for name in models.names}
        refused = models.refused
        state = "degraded" if refused else "ok"
        return {"status": state, **_health_of(models.loaded()), "refused": refused, "models": named}

    @app.get("/metrics", response_class=PlainTextResponse, responses={code: _PROBLEMS[code] for code in (401, 403)})
    def metrics() -> Response:
        """Prometheus text, summed over the workers."""
        return Response(status.scrape(), media_type=CONTENT_TYPE_LATEST)


def _health_of(served: ServedModel) -> dict[str, Any]:
    return {"model_id": served.model.id, "unmatched": served.rules.unmatched}


def _answer(served: ServedModel, **content: object) -> Response:
    return _json({**content, "model_id": served.model.id})


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")


async def _invalid(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return _json({"detail": messages.described(error.errors(), skipped=1)}, 422)
    return _json({"detail": str(error).encode(errors="replace").decode()}, 422)  # it may quote a lone surrogate
