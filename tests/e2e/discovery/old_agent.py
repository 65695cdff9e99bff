"""An agent on the official SDK for A2A 0.3, which has no notion of a tenant."""

import json
import socket

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard
from a2a.utils import new_agent_text_message


class Greeter(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_agent_text_message("hello from 0.3"))

    async def cancel(self, context, event_queue):
        raise NotImplementedError("a greeting starts no task")


listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
card = AgentCard(
    name="old",
    description="Greets.",
    version="1",
    url=f"http://127.0.0.1:{port}/",
    capabilities=AgentCapabilities(),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
app = A2AStarletteApplication(card, DefaultRequestHandler(Greeter(), InMemoryTaskStore())).build()
print(json.dumps({"old": port}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
