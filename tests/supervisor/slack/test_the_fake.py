"""Slack's own SDK must be at home with the fake, or our tests prove little."""

import queue

import pytest
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse

from tests.support.fake_slack import APP_TOKEN, BOT, BOT_TOKEN
from tests.support.site import eventually


@pytest.fixture
def client(fake):
    return WebClient(BOT_TOKEN, base_url=f"{fake.url}/api/")


def refusal(call, **arguments):
    with pytest.raises(SlackApiError) as raised:
        call(**arguments)
    return raised.value.response


def test_posts_metadata_and_paging(fake, client):
    assert client.auth_test()["user_id"] == BOT
    root = fake.say("root")
    for number in range(20):
        fake.say(str(number), root)
    metadata = {"event_type": "ours", "event_payload": {"id": "1"}}
    posted = client.chat_postMessage(channel="C1", thread_ts=root, text="hi", metadata=metadata)
    pages = [page["messages"] for page in client.conversations_replies(channel="C1", ts=root)]
    assert (
        len(pages) == 4 and pages[-1][-1]["ts"] == posted["ts"] and "metadata" not in pages[-1][-1]
    )
    last = client.conversations_replies(
        channel="C1", ts=root, oldest=pages[-2][-1]["ts"], include_all_metadata=True
    )
    assert [message["metadata"] for message in last["messages"]] == [metadata]
    assert [m["ts"] for m in client.conversations_history(channel="C1")["messages"]] == [root]


def test_sizes_tokens_and_rate_limits(fake, client):
    ts = client.chat_postMessage(channel="C1", text="x")["ts"]
    assert (
        refusal(client.chat_update, channel="C1", ts=ts, text="x" * 4001)["error"] == "msg_too_long"
    )
    assert (
        refusal(client.chat_postMessage, channel="C2", markdown_text="x" * 12_001)["error"]
        == "msg_too_long"
    )
    assert refusal(client.auth_test, token="xoxb-wrong")["error"] == "invalid_auth"
    burst = refusal(lambda: [client.chat_postMessage(channel="C3", text="x") for _ in range(10)])
    assert burst.status_code == 429 and int(burst.headers["Retry-After"]) >= 1


def test_uploads(fake, client):
    root = fake.say("root")
    client.files_upload_v2(channel="C1", thread_ts=root, filename="a.md", content="é")
    assert fake.texts(root) == [("file", "é")]


@pytest.mark.slow
def test_socket_mode_retries_until_it_is_acknowledged(fake, client):
    requests = queue.Queue()
    link = SocketModeClient(APP_TOKEN, web_client=client)
    link.socket_mode_request_listeners.append(lambda _, request: requests.put(request))
    try:
        link.connect()
        eventually(lambda: fake.links)
        fake.say("hello")
        first, second = requests.get(timeout=20), requests.get(timeout=20)
        assert first.payload == second.payload and second.retry_attempt == 1
        link.send_socket_mode_response(SocketModeResponse(second.envelope_id))
        eventually(lambda: not fake.unacknowledged)
    finally:
        link.close()
