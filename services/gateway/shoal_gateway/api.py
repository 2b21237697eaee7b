"""The routes. Names travel in the query or the body, never in a path."""

import asyncio

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from shoal import uploads
from shoal.errors import ShoalError
from shoal.validation import Input, Name, explain
from shoal_gateway import configuring, draining, events, reports, sub_clusters, task_logs, usage
from shoal_gateway.cluster import Cluster
from shoal_gateway.errors import ApiError, refusal
from shoal_gateway.guard import RequireToken, read_body, read_json
from shoal_gateway.publishing import records_of
from shoal_gateway.status import status
from shoal_gateway.usage_query import UsageQuery

UPLOADS_AT_ONCE = 4
"""Each is held in memory, so further ones wait unread."""


class SetQuery(Input):
    set: Name | None = None
    wait: bool = False
    """Allow a moment for a set that has only just been accepted."""


def build_api(cluster: Cluster, token: str, stopping: asyncio.Event) -> ASGIApp:
    api = FastAPI(openapi_url=None, redirect_slashes=False)
    uploading = asyncio.Semaphore(UPLOADS_AT_ONCE)
    for kind in (ShoalError, ValidationError, HTTPException):
        api.add_exception_handler(kind, _refuse)

    @api.get("/healthz")
    async def get_health() -> Response:
        return _json({"ok": True})

    @api.post("/v1/messages")
    async def post_messages(request: Request) -> Response:
        records = records_of(await read_json(request))
        if records:
            await cluster.write(records)
        return _json({"published": len(records)})

    @api.post("/v1/uploads")
    async def post_upload(request: Request) -> Response:
        async with uploading:
            archive = await read_body(request, uploads.MAX_ARCHIVE_BYTES)
            await asyncio.to_thread(uploads.check, archive)
            return _json({"upload": await cluster.store(archive)})

    @api.get("/v1/cursor")
    async def get_cursor(request: Request) -> Response:
        selection = events.Selection.model_validate(dict(request.query_params))
        return _json({"cursor": await events.cursor_now(cluster.log, selection)})

    @api.get("/v1/events")
    async def get_events(request: Request) -> Response:
        query = dict(request.query_params)
        if resumed := request.headers.get("last-event-id"):
            query["cursor"] = resumed
        subscription = events.Subscription.model_validate(query)
        return await events.subscribe(cluster.log, subscription, stopping)

    @api.get("/v1/status")
    async def get_status() -> Response:
        return _json(await status(cluster))

    @api.get("/v1/queues")
    async def get_queues() -> Response:
        return _json(await reports.queues(cluster))

    @api.get("/v1/nodes")
    async def get_nodes() -> Response:
        return _json(await reports.nodes(cluster))

    @api.post("/v1/nodes/drain")
    async def post_drain(request: Request) -> Response:
        order = draining.DrainOrder.model_validate(await read_json(request))
        return _json(await draining.drain(cluster, order))

    @api.post("/v1/nodes/undrain")
    async def post_undrain(request: Request) -> Response:
        selector = draining.Selector.model_validate(await read_json(request))
        return _json(await draining.undrain(cluster, selector))

    @api.get("/v1/clusters")
    async def get_clusters() -> Response:
        return _json(await sub_clusters.report(cluster))

    @api.post("/v1/clusters/drain")
    async def post_cluster_drain(request: Request) -> Response:
        order = sub_clusters.DrainOrder.model_validate(await read_json(request))
        return _json(await sub_clusters.drain(cluster, order))

    @api.post("/v1/clusters/undrain")
    async def post_cluster_undrain(request: Request) -> Response:
        named = sub_clusters.Named.model_validate(await read_json(request))
        return _json(await sub_clusters.undrain(cluster, named))

    @api.get("/v1/usage")
    async def get_usage(request: Request) -> Response:
        query = UsageQuery.model_validate(dict(request.query_params))
        return _json(await usage.report(cluster, query))

    @api.get("/v1/sets")
    async def get_sets(request: Request) -> Response:
        query = SetQuery.model_validate(dict(request.query_params))
        if query.set is None:
            return _json({"sets": await reports.all_sets(cluster)})
        summary = await (reports.await_set if query.wait else reports.find_set)(cluster, query.set)
        return _json({"sets": [summary] if summary else []})

    @api.get("/v1/logs")
    async def get_logs(request: Request) -> Response:
        query = task_logs.LogQuery.model_validate(dict(request.query_params))
        return _json(await task_logs.read_logs(cluster, query))

    @api.post("/v1/logs")
    async def post_logs(request: Request) -> Response:
        reads = task_logs.LogReads.model_validate(await read_json(request))
        return _json(await task_logs.gather(cluster, reads))

    @api.get("/v1/config")
    async def get_config() -> Response:
        return _json(await configuring.current(cluster))

    @api.post("/v1/config")
    async def post_config(request: Request) -> Response:
        change = configuring.ConfigChange.model_validate(await read_json(request))
        return _json(await configuring.apply(cluster, change))

    return RequireToken(api, token)


def _json(answer: object) -> Response:
    return Response(to_json(answer), media_type="application/json")


async def _refuse(_request: Request, error: Exception) -> Response:
    match error:
        case ApiError():
            return refusal(error.status, str(error))
        case ValidationError():
            return refusal(400, explain(error))
        case uploads.UploadError():
            return refusal(400, str(error))
        case HTTPException():
            return refusal(error.status_code, error.detail)
        case _:
            return refusal(503, str(error))
