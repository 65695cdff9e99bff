"""Sends one message the shortest way, and prints the answer and the card's URLs."""

import asyncio
import json
import ssl
import sys

import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest


async def main(base_url, trust=None):
    async with httpx.AsyncClient(
        verify=ssl.create_default_context(cafile=trust), timeout=60
    ) as http:
        client = await create_client(base_url, ClientConfig(httpx_client=http, streaming=False))
        request = SendMessageRequest(message=new_text_message("hello", role=Role.ROLE_USER))
        [reply] = [event async for event in client.send_message(request)]
        card = await A2ACardResolver(http, base_url).get_agent_card()
    [part] = reply.message.parts or reply.task.artifacts[0].parts
    urls = {interface.url for interface in card.supported_interfaces}
    print(json.dumps({"answer": part.text, "urls": sorted(urls)}))


asyncio.run(main(**json.loads(sys.argv[1])))
