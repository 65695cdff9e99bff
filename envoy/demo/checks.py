"""Calls the demo's agents through the router, and checks who answers.

    checks.py http://127.0.0.1:10000

The official client is given only a base URL. It learns the endpoint and the tenant from the
Agent Card that the router serves there.
"""

import asyncio
import sys
import uuid
from dataclasses import dataclass, field

import grpc
import httpx
from a2a.client import ClientCallContext, ClientConfig, create_client
from a2a.helpers import get_artifact_text
from a2a.types import Message, Part, Role, SendMessageRequest, StreamResponse
from a2a.utils.errors import A2AError

from credentials import API_KEY, bearer

PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Check:
    title: str
    base_path: str
    binding: str
    expected: str
    headers: dict[str, str] = field(default_factory=dict)
    streaming: bool = False
    # Sent in place of the tenant that the card gives.
    tenant: str = ""


RESEARCHER = bearer(aud="research")
ACME = bearer(aud="crm", org="acme")
GLOBEX = bearer(aud="crm", org="globex")

# fmt: off
CHECKS = [
    Check("by URL", "/billing/", "JSONRPC", "agent=billing"),
    Check("by token claim", "/a2a/research/", "HTTP+JSON", "agent=research", RESEARCHER),
    Check("by API key", "/a2a/search/", "JSONRPC", "agent=search", API_KEY),
    Check("by tenant", "/a2a/support/", "JSONRPC", "agent=support tenant=support"),
    Check("by tenant, on gRPC", "/a2a/support/", "GRPC", "agent=support tenant=support"),
    Check("URL, tenant and token", "/crm/acme/", "JSONRPC", "agent=crm tenant=acme", ACME),
    Check("streamed", "/crm/globex/", "HTTP+JSON", "agent=crm tenant=globex, in 4 events", GLOBEX,
          streaming=True),
    Check("an unknown tenant", "/a2a/support/", "JSONRPC", "refused: UNKNOWN_TENANT",
          tenant="nobody"),
    Check("acme sends tenant globex", "/crm/acme/", "JSONRPC", "refused: FORBIDDEN", ACME,
          tenant="globex"),
    Check("acme asks for globex's card", "/crm/globex/", "JSONRPC", "refused: FORBIDDEN", ACME),
]
# fmt: on


async def run_checks(origin: str) -> bool:
    """Prints a line for each check, and says whether all were right."""
    print(f"The official A2A client, given only a base URL under {origin}:\n")
    wrong = 0
    for check in CHECKS:
        seen = await outcome(origin, check)
        mark, note = "ok", ""
        if seen != check.expected:
            wrong += 1
            mark, note = "WRONG", f" (expected {check.expected})"
        print(f"{mark:5} {check.title:28} {check.base_path:15} {check.binding:10} {seen}{note}")
    print(f"\n{len(CHECKS) - wrong} of {len(CHECKS)} right.")
    return not wrong


async def outcome(origin: str, check: Check) -> str:
    refusals: list[str] = []

    async def note_refusal(response: httpx.Response) -> None:
        refusals.extend(response.headers.get_list("x-a2a-refusal"))

    async with http_client(check.headers) as http:
        http.event_hooks["response"].append(note_refusal)
        try:
            events = await send(origin, check, http)
        except (A2AError, ValueError) as error:
            return f"refused: {refusals[-1]}" if refusals else f"failed: {error}"
    return answer(events).removesuffix(" tenant=") + (
        f", in {len(events)} events" if check.streaming else ""
    )


async def send(origin: str, check: Check, http: httpx.AsyncClient) -> list[StreamResponse]:
    config = client_config(check.binding, http, streaming=check.streaming)
    context = ClientCallContext(service_parameters=check.headers, timeout=PATIENCE_SECONDS)
    request = SendMessageRequest(tenant=check.tenant, message=message("Who are you?"))
    async with await create_client(origin + check.base_path, config) as client:
        return [event async for event in client.send_message(request, context=context)]


def http_client(headers: dict[str, str]) -> httpx.AsyncClient:
    """A client that goes straight to loopback, whatever proxy the environment names."""
    return httpx.AsyncClient(headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)


def client_config(binding: str, http: httpx.AsyncClient, *, streaming: bool) -> ClientConfig:
    no_proxy = [("grpc.enable_http_proxy", 0)]
    return ClientConfig(
        streaming=streaming,
        httpx_client=http,
        grpc_channel_factory=lambda target: grpc.aio.insecure_channel(target, no_proxy),
        supported_protocol_bindings=[binding],
    )


def message(text: str) -> Message:
    return Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)])


def answer(events: list[StreamResponse]) -> str:
    """The text of the artifacts, whether they came in a task or as updates."""
    return "".join(
        get_artifact_text(artifact)
        for event in events
        for artifact in (*event.task.artifacts, event.artifact_update.artifact)
    )


if __name__ == "__main__":
    sys.exit(not asyncio.run(run_checks(sys.argv[1])))
