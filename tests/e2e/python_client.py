"""Makes calls with the official client, and prints what came of each. See python_client.rs."""

import asyncio
import json
import sys

from a2a import types
from a2a.client import ClientCallContext, create_client
from a2a.utils.errors import A2AError

from checks import answer, client_config, http_client, message


async def every_operation(client, context, call):
    async def send(text):
        request = types.SendMessageRequest(message=message(text))
        return [event async for event in client.send_message(request, context=context)]

    events = await send("wait")
    task_id = events[0].task.id
    task = await client.get_task(types.GetTaskRequest(id=task_id), context=context)
    assert task.status.state == types.TaskState.TASK_STATE_INPUT_REQUIRED

    wanted = types.TaskPushNotificationConfig(task_id=task_id, id="c1", url="https://a.invalid/")
    await client.create_task_push_notification_config(wanted, context=context)
    config = await client.get_task_push_notification_config(
        types.GetTaskPushNotificationConfigRequest(task_id=task_id, id="c1"), context=context
    )
    assert config.url == wanted.url

    # The SDK's 0.3 client does not have these on every binding.
    if call["version"] == "1.0":
        listed = await client.list_tasks(types.ListTasksRequest(), context=context)
        assert task_id in [task.id for task in listed.tasks]
        await client.delete_task_push_notification_config(
            types.DeleteTaskPushNotificationConfigRequest(task_id=task_id, id="c1"), context=context
        )
        left = await client.list_task_push_notification_configs(
            types.ListTaskPushNotificationConfigsRequest(task_id=task_id), context=context
        )
        assert not left.configs

    if call["streaming"]:
        updates = client.subscribe(types.SubscribeToTaskRequest(id=task_id), context=context)
        assert (await anext(updates)).task.id == task_id
        await updates.aclose()

    task = await client.cancel_task(types.CancelTaskRequest(id=task_id), context=context)
    assert task.status.state == types.TaskState.TASK_STATE_CANCELED
    card = await extended_card(client, context, call)
    return f"{answer(events)} events={len(events)} {card}"


async def extended_card(client, context, call):
    request = types.GetExtendedAgentCardRequest()
    card = await client.get_extended_agent_card(request, context=context)
    return f"skills={len(card.skills)}"


async def config_of_no_task(client, context, call):
    request = types.GetTaskPushNotificationConfigRequest(id="c1")
    return str(await client.get_task_push_notification_config(request, context=context))


async def send_message(client, context, call):
    request = types.SendMessageRequest(message=message("x" * call.get("size", 1)))
    if "push_tenant" in call:
        request.configuration.task_push_notification_config.tenant = call["push_tenant"]
    return answer([event async for event in client.send_message(request, context=context)])


async def outcome(call):
    interface = types.AgentInterface(
        url=call["url"],
        protocol_binding=call["binding"],
        protocol_version=call["version"],
        tenant=call.get("tenant"),
    )
    capabilities = types.AgentCapabilities(streaming=True, extended_agent_card=True)
    card = types.AgentCard(supported_interfaces=[interface], capabilities=capabilities)
    context = ClientCallContext(service_parameters=call.get("headers", {}), timeout=60)
    action = globals()[call.get("action", "send_message")]
    async with http_client({}) as http:
        config = client_config(call["binding"], http, streaming=call["streaming"])
        async with await create_client(card, config) as client:
            try:
                return await action(client, context, call)
            except A2AError as error:
                return f"{type(error).__name__}: {error}"


async def main(calls):
    print(json.dumps([await outcome(call) for call in calls]))


asyncio.run(main(json.loads(sys.argv[1])))
