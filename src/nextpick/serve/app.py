"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from nextpick.errors import InputError
from nextpick.serve import messages
from nextpick.serve.guard import Guard
from nextpick.serve.live import Live
from nextpick.serve.status import Status
from nextpick.serve.watcher import Watcher

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; frame-ancestors 'none'"
)
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    400: {"model": messages.Problem, "description": "The body cannot be read."},
    401: {"model": messages.Problem, "description": "The token is missing or wrong."},
    403: {"model": messages.Problem, "description": "There is no token, and the host is not localhost."},
    413: {"description": f"The body is over {messages.MAX_BODY:,} bytes."},
    422: {"model": messages.Problem, "description": "The detail names the field that is wrong."},
    503: {"model": messages.Problem, "description": "The model is still warming up."},
}


class _QuickRoute(APIRoute):
    """For an endpoint whose one argument is the body. FastAPI's own, slower reading is left to explain a bad one."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Parses a valid JSON body straight into the endpoint's message."""
        usual = super().get_route_handler()
        message_class = self.endpoint.__annotations__["message"]

        async def handle(request: Request) -> Response:
            if request.headers.get("content-type") != "application/json":
                return await usual(request)
            try:
                message = message_class.model_validate_json(await request.body())
            except (ValidationError, ClientDisconnect):
                return await usual(request)
            return await self.endpoint(message)

        return handle


def create_app(watcher: Watcher, token: str | None = None) -> FastAPI:
    """The routes over what `watcher` has loaded. With a `token`, those that reveal anything ask for it."""
    registry = CollectorRegistry()
    status = Status(watcher, registry)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watcher.start()
        reporting = asyncio.create_task(status.keep_current())
        yield
        reporting.cancel()
        watcher.stop()

    # The interactive docs are off because they load scripts from the internet.
    app = FastAPI(title="nextpick", version=version("nextpick"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=messages.MAX_BODY)
    app.add_middleware(Guard, token=token, registry=registry)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(InputError, _invalid)
    _add_lists(app, watcher)
    _add_status(app, watcher, status)
    _add_page(app, watcher)
    return app


def _add_lists(app: FastAPI, watcher: Watcher) -> None:
    async def recommend(message: messages.ListRequest) -> Response:
        """One list, for a known user, a history, both or neither."""
        live = _ready(watcher)
        if message.explain:
            lists = await run_in_threadpool(live.recommend, [message], message)
        else:
            lists = live.recommend([message], message)  # too short to pay for a change of thread
        return _json({"items": lists[0]})

    options: dict[str, Any] = {"methods": ["POST"], "response_model": messages.ItemList, "responses": _PROBLEMS}
    app.router.add_api_route("/recommend", recommend, route_class_override=_QuickRoute, **options)

    @app.post("/recommend/batch", response_model=messages.ItemLists, responses=_PROBLEMS)
    def recommend_batch(message: messages.BatchRequest) -> Response:
        """One list for each query, in their order."""
        lists = _ready(watcher).recommend(message.queries, message)
        return _json({"lists": [{"items": items} for items in lists]})

    @app.post("/rank", response_model=messages.ItemList, responses=_PROBLEMS)
    async def rank(message: messages.RankRequest) -> Response:
        """The given items, in order for one user."""
        return _json({"items": _ready(watcher).rank(message)})

    @app.post("/audience", response_model=messages.Members, responses=_PROBLEMS)
    def audience(message: messages.AudienceRequest) -> Response:
        """The likeliest users for each of some items, or for any item of a group. It goes through all users."""
        return _json({"users": _ready(watcher).audience(message)})

    @app.post("/similar", response_model=messages.ItemList, responses=_PROBLEMS)
    async def similar(message: messages.SimilarRequest) -> Response:
        """Items related to one item."""
        live = _ready(watcher)
        if message.by is None:
            return _json({"items": live.related(message)})
        return _json({"items": await run_in_threadpool(live.related, message)})  # the first one counts the whole log


def _add_status(app: FastAPI, watcher: Watcher, status: Status) -> None:
    @app.get("/health", responses={503: _PROBLEMS[503]})
    async def health() -> dict[str, Any]:
        """200 once requests are answered at full speed. `refused` says why newer files are not in use.

        `unmatched` counts the ids in the server's item lists that the model does not have.
        """
        live = _ready(watcher)
        return {"status": "ok", "refused": dict(watcher.refused), "unmatched": live.unmatched}

    @app.get("/metrics", response_class=PlainTextResponse, responses={code: _PROBLEMS[code] for code in (401, 403)})
    def metrics() -> Response:
        """Prometheus text, summed over the workers."""
        return Response(status.scrape(), media_type=CONTENT_TYPE_LATEST)


def _add_page(app: FastAPI, watcher: Watcher) -> None:
    package = files("nextpick.serve")
    html = (package / "page.html").read_bytes()
    script = (package / "page.js").read_bytes()

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(html, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def page_script() -> Response:
        return Response(script, media_type="text/javascript")

    @app.get("/page/samples", include_in_schema=False)
    def samples() -> Response:
        return _json(_ready(watcher).samples())

    @app.post("/page/names", include_in_schema=False)
    def names(items: Annotated[list[messages.Text], Body(max_length=100)]) -> Response:
        return _json(_ready(watcher).names(items))


def _ready(watcher: Watcher) -> Live:
    live = watcher.live
    if live is None:
        reason = " ".join(watcher.refused.values()) or "The model is warming up."
        raise HTTPException(503, reason, {"Retry-After": "1"})
    return live


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")


async def _invalid(request: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        detail = "; ".join(_describe(problem) for problem in error.errors()[:5])
    encodable = detail.encode(errors="replace").decode()  # it may quote a lone surrogate from the request
    return _json({"detail": encodable}, 422)


def _describe(problem: dict[str, Any]) -> str:
    field = ".".join(map(str, problem["loc"][1:])) or "body"
    return f"{field}: {problem['msg']}"
