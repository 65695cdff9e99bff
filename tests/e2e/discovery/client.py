"""Takes the official client through each visit, from a base URL alone, and prints what it saw."""

import asyncio
import json
import sys

import grpc
import httpx
from a2a.client import A2ACardResolver, AuthInterceptor, ClientConfig, ClientFactory
from a2a.client.auth import CredentialService
from a2a.helpers import new_text_message
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    TaskState,
)
from google.protobuf.json_format import MessageToDict


class Wallet(CredentialService):
    """Gives a credential only when the card asks for it."""

    def __init__(self, visit):
        self.visit = visit

    async def get_credentials(self, security_scheme_name, context):
        return self.visit[security_scheme_name]


def connect(card, visit, http, streaming=False):
    config = ClientConfig(
        streaming=streaming,
        httpx_client=http,
        grpc_channel_factory=grpc.aio.insecure_channel,
        supported_protocol_bindings=[visit["binding"]],
    )
    return ClientFactory(config).create(card, [AuthInterceptor(Wallet(visit))])


async def send(client, text):
    request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
    return [event async for event in client.send_message(request)]


def answer(task):
    return task.artifacts[0].parts[0].text


async def tour(visit, http):
    # Only a private card takes a credential. The others have to say that one is needed.
    is_private = "/crm/" in visit["base_url"]
    headers = {"Authorization": f"Bearer {visit['bearer']}"} if is_private else {}
    resolver = A2ACardResolver(http, visit["base_url"])
    card = await resolver.get_agent_card(http_kwargs={"headers": headers})
    cards = [MessageToDict(card)]

    client = connect(card, visit, http)
    task = (await send(client, "wait"))[0].task
    events = await send(connect(card, visit, http, streaming=True), "hello")
    [update] = [event.artifact_update for event in events if event.HasField("artifact_update")]
    got = await client.get_task(GetTaskRequest(id=task.id))
    query = ListTasksRequest(context_id=task.context_id, include_artifacts=True)
    [listed] = (await client.list_tasks(query)).tasks
    canceled = await client.cancel_task(CancelTaskRequest(id=task.id))
    extended = await client.get_extended_agent_card(GetExtendedAgentCardRequest())
    again = (await send(connect(extended, visit, http), "hello"))[0].task
    transcript = {
        "send": answer(task),
        "stream": update.artifact.parts[0].text,
        "get": answer(got),
        "list": answer(listed),
        "cancel": TaskState.Name(canceled.status.state).removeprefix("TASK_STATE_").lower(),
        "extended card": [skill.id for skill in extended.skills],
        "send by the extended card": answer(again),
    }
    return {"transcript": transcript, "cards": [*cards, MessageToDict(extended)]}


async def main(visits):
    tours = []
    async with httpx.AsyncClient(timeout=60) as http:
        for visit in visits:
            print(visit["base_url"], visit["binding"], file=sys.stderr)
            tours.append(await tour(visit, http))
    print(json.dumps(tours))


asyncio.run(main(json.loads(sys.argv[1])))
