"""Like client.py, with the official SDK for A2A 0.3, whose client cannot list tasks."""

import asyncio
import json
import sys

INPUT = json.loads(sys.argv[1])
sys.path.insert(0, INPUT["sdk"])

import grpc  # noqa: E402
import httpx  # noqa: E402
from a2a import client as sdk  # noqa: E402
from a2a.types import TaskIdParams, TaskQueryParams  # noqa: E402


class Wallet(sdk.CredentialService):
    def __init__(self, visit):
        self.get = visit.get

    async def get_credentials(self, security_scheme_name, context):
        return self.get(security_scheme_name)


def connect(card, visit, http, streaming=False):
    config = sdk.ClientConfig(
        streaming=streaming,
        httpx_client=http,
        grpc_channel_factory=grpc.aio.insecure_channel,
        supported_transports=[visit["binding"]],
    )
    return sdk.ClientFactory(config).create(card)


async def last_task(client, text):
    message = sdk.create_text_message_object(content=text)
    return [task async for task, _ in client.send_message(message)][-1]


def text_of(task):
    return task.artifacts[0].parts[0].root.text


async def tour(visit, http):
    card = await sdk.A2ACardResolver(http, visit["base_url"]).get_agent_card()
    # Only its JSON-RPC transport runs interceptors, so their headers go on the HTTP client.
    _, extra = await sdk.AuthInterceptor(Wallet(visit)).intercept("", {}, {}, card, None)
    http.headers = extra.get("headers", {})
    client = connect(card, visit, http)
    task = await last_task(client, "wait")
    streamed = await last_task(connect(card, visit, http, streaming=True), "hello")
    got = await client.get_task(TaskQueryParams(id=task.id))
    canceled = await client.cancel_task(TaskIdParams(id=task.id))
    extended = await client.get_card()
    return {
        "answers": [text_of(each) for each in (task, streamed, got)],
        "cancel": canceled.status.state.value,
        "extended card": [skill.id for skill in extended.skills],
        "cards": [each.model_dump(mode="json") for each in (card, extended)],
    }


async def main():
    tours = []
    for visit in INPUT["visits"]:
        async with httpx.AsyncClient(timeout=60) as http:
            tours.append(await tour(visit, http))
    print(json.dumps(tours))


asyncio.run(main())
