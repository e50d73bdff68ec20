"""The HTTP interface to one Recommender. Nothing of a request is logged."""

from secrets import compare_digest
from time import perf_counter
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tta4sr import __version__, limits
from tta4sr.errors import InputError
from tta4sr.inference.serving import ExplainedRecommendation, Recommendation, Recommender
from tta4sr.server.queries import Batcher, Query
from tta4sr.server.status import Metrics, Status


def make_app(
    recommender: Recommender, status: Status, metrics: Metrics, token: bytes | None
) -> Starlette:
    batcher = Batcher(recommender)

    async def recommend(request: Request) -> Response:
        started, code = perf_counter(), 500
        try:
            _check_token(request, token)
            answer = await batcher.submit(Query.parse(await _body(request)))
            metrics.fallbacks.inc(answer.fallback)
            code = 200
            return _json(answer, code, {"Policy-Version": status.version})
        except (InputError, ClientDisconnect) as error:
            code = 400
            raise HTTPException(code, str(error)) from None
        except HTTPException as error:
            code = error.status_code
            raise
        finally:
            metrics.seconds.labels(code).observe(perf_counter() - started)

    async def health(request: Request) -> Response:  # open, for probes
        return _json({"status": "ok", "version": status.version, **status.figures()})

    async def prometheus(request: Request) -> Response:
        _check_token(request, token)
        return Response(metrics.as_text(), media_type=CONTENT_TYPE_LATEST)

    async def openapi(request: Request) -> Response:
        return _json(_openapi())

    async def refusal(request: Request, error: Any) -> Response:
        return _json({"error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/recommend", recommend, methods=["POST"]),
        Route("/health", health),
        Route("/metrics", prometheus),
        Route("/openapi.json", openapi),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal})


def _json(content: object, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content), code, headers, "application/json")


def _check_token(request: Request, token: bytes | None) -> None:
    scheme, _, given = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    if token and not (scheme.lower() == b"bearer" and compare_digest(given.strip(), token)):
        cause = "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`"
        raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})


async def _body(request: Request) -> bytes:
    """Starlette's own limit would not say what it is."""
    body, chunks = bytearray(), request.stream()
    declared = int(request.headers.get("content-length", 0))
    while max(declared, len(body)) <= limits.REQUEST_BYTES:
        if not (chunk := await anext(chunks, b"")):
            return bytes(body)
        body += chunk
    raise HTTPException(413, f"the body is larger than the limit of {limits.REQUEST_BYTES:,} bytes")


def _openapi() -> dict[str, Any]:
    kinds: tuple[Any, Any] = Query, Recommendation | ExplainedRecommendation
    references, schemas = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in kinds],
        ref_template="#/components/schemas/{model}",
    )
    query, answer = ({"application/json": {"schema": one}} for one in references.values())
    recommend = {
        "requestBody": {"required": True, "content": query},
        "responses": {
            "200": {"description": "The items, best first", "content": answer},
            "4XX": {"description": "An object whose `error` names the cause"},
        },
        "security": [{}, {"token": []}],
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "tta4sr", "version": __version__},
        "paths": {
            "/recommend": {"post": recommend},
            "/health": {"get": {"responses": {"200": {"description": "The policy's state"}}}},
            "/metrics": {"get": {"responses": {"200": {"description": "For Prometheus"}}}},
        },
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
