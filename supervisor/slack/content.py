"""What a person sees in a message besides its `text`: blocks, forwards, previews and alerts.

The result is in Slack's markup, as `text` is, so that both are decoded in the same way. Any field
may be missing or of another type, and a kind of block that is new still gives up its words.
"""

import re

from longwatch.parsers.wire import Json, as_count, as_object, as_objects, as_text

from .mrkdwn import as_markup, shorten

MAX_CHARS = 16_000
MAX_DEPTH = 16
MAX_INDENT = 8
TOO_DEEP = "(More is nested here, and left out.)"
# Where blocks and their elements keep what they show, in the order in which it is drawn.
_PARTS = (
    *("title", "rich_text_title", "subtitle", "caption", "label", "author_name", "text", "body"),
    *("description", "subtext", "details", "output", "fields", "elements", "element", "options"),
    *("child_blocks", "blocks", "tasks", "sources", "accessory", "hero_image", "actions", "hint"),
    *("placeholder", "title_url"),
)
_LIST_MARKER = re.compile(r"^ *[0-9]+\. ", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")


def beside_text(message: Json) -> str:
    return shorten(_beside_text(message, 0), MAX_CHARS)


def own_words(message: Json) -> str:
    """The sender's text and blocks, with nothing that they forwarded."""
    return _lines(as_text(message.get("text")), _node(message.get("blocks"), 0))


def files_of(message: Json) -> list[Json]:
    """Its own files, and those of the messages that it forwards."""
    holders = [message, *as_objects(message.get("attachments"))]
    return [file for holder in holders for file in as_objects(holder.get("files"))]


def _beside_text(message: Json, depth: int) -> str:
    if depth > MAX_DEPTH:
        return TOO_DEEP
    blocks = _new_blocks(message.get("blocks"), as_text(message.get("text")), depth)
    attached = (_attachment(item, depth + 1) for item in as_objects(message.get("attachments")))
    return "\n\n".join(filter(None, [blocks, *attached]))


def _new_blocks(blocks: object, text: str, depth: int) -> str:
    """Slack sends what a person typed twice, as `text` and as rich text. Once is enough."""
    letters = "".join(_WORD.findall(text[: 4 * MAX_CHARS]))

    def is_new(block: Json, shown: str) -> bool:
        if block.get("type") != "rich_text" or not text:
            return shown != text
        words = set(_WORD.findall(_LIST_MARKER.sub("", shown[:MAX_CHARS])))
        return not all(word in letters for word in words)

    drawn = ((block, _node(block, depth + 1)) for block in as_objects(blocks))
    return _lines(*(shown for block, shown in drawn if is_new(block, shown)))


def _attachment(attachment: Json, depth: int) -> str:
    def get(name: str) -> str:
        return as_text(attachment.get(name))

    text = get("text")
    fields = (
        ": ".join(filter(None, (_scalar(field.get("title")), _scalar(field.get("value")))))
        for field in as_objects(attachment.get("fields"))
    )
    originals = [
        as_object(item.get("message")) for item in as_objects(attachment.get("message_blocks"))
    ]
    body = _lines(
        get("pretext"),
        _link(get("title_link"), get("title")) if get("title") else "",
        text,
        *fields,
        _beside_text(attachment, depth),
        *(as_text(item.get("text")) for item in originals if item.get("text") != text),
        *(_beside_text(item | {"text": item.get("text") or text}, depth + 1) for item in originals),
        *(f"[file: {as_markup(name)}]" for name in file_names(attachment)),
        _node(attachment.get("actions"), depth + 1),
    )
    image = get("image_url") and f"[image: {_link(get('image_url'))}]"
    body = _lines(body or get("fallback"), image, get("footer"))
    author = get("author_name") or get("author_subname") or get("service_name")
    is_forward = attachment.get("is_share") or attachment.get("is_msg_unfurl")
    heading = "Forwarded message" if is_forward else "Attachment"
    heading += f" from {author}" if author else ""
    heading += f" in #{get('channel_name')}" if get("channel_name") else ""
    heading += f" ({_link(get('from_url'))})" if get("from_url") else ""
    return f"{heading}:\n{body}" if body or author or get("from_url") else ""


def file_names(message: Json) -> list[str]:
    files = as_objects(message.get("files"))
    return [as_text(f.get("name") or f.get("title") or f.get("id")) or "unnamed" for f in files]


def _node(node: object, depth: int) -> str:
    if depth > MAX_DEPTH:
        return TOO_DEEP if node else ""
    if isinstance(node, list):
        return _lines(*(_node(item, depth + 1) for item in node))
    if not isinstance(node, dict):
        return as_markup(_scalar(node))
    children = as_objects(node.get("elements"))
    match kind := as_text(node.get("type")):
        case "mrkdwn":
            return as_text(node.get("text"))
        case "rich_text_section":
            return "".join(map(_inline, children)).rstrip("\n")
        case "rich_text_quote":
            return "\n".join(f"&gt; {line}" for line in "".join(map(_inline, children)).split("\n"))
        case "rich_text_preformatted":
            return f"```\n{''.join(map(_inline, children))}\n```"
        case "rich_text_list":
            return _list(node, depth)
        case "table" | "data_table":
            return _lines(_node(node.get("caption"), depth + 1), _table(node.get("rows"), depth))
        case "raw_number":
            return as_markup(_scalar(node.get("text") or node.get("value")))
        case "image" | "video":
            words = _lines(_parts(node, depth), _node(node.get("alt_text"), depth + 1))
            address = as_text(node.get("image_url") or node.get("video_url"))
            return f"[{kind}: {' '.join([*words.split(), _link(address)]).strip()}]"
        case "button" | "url":
            return f"[{_link(as_text(node.get('url')), _node(node.get('text'), depth + 1))}]"
        case "divider":
            return "---"
        case "file" | "call" | "data_visualization":
            return _lines(f"[{kind}, which is not shown here]", _parts(node, depth))
    return _parts(node, depth)


def _parts(node: Json, depth: int) -> str:
    return _lines(*(_node(node[name], depth + 1) for name in _PARTS if name in node))


def _list(node: Json, depth: int) -> str:
    indent = "  " * min(as_count(node.get("indent")), MAX_INDENT)
    items = enumerate(as_objects(node.get("elements")), 1 + as_count(node.get("offset")))
    is_ordered = node.get("style") == "ordered"
    return "\n".join(
        f"{indent}{f'{number}.' if is_ordered else '-'} {_node(item, depth + 1)}"
        for number, item in items
    )


def _table(rows: object, depth: int) -> str:
    return "\n".join(
        "| " + " | ".join(" ".join(_node(cell, depth + 1).split()) for cell in row) + " |"
        for row in (rows if isinstance(rows, list) else [])
        if isinstance(row, list)
    )


def _inline(element: Json) -> str:
    def get(name: str) -> str:
        return as_markup(_scalar(element.get(name)))

    match element.get("type"):
        case "user":
            return f"<@{get('user_id')}>"
        case "channel":
            return f"<#{get('channel_id')}>"
        case "usergroup":
            return f"<!subteam^{get('usergroup_id')}>"
        case "broadcast":
            return f"<!{get('range')}>"
        case "emoji":
            return f":{get('name')}:"
    words = _link(as_text(element.get("url")), get("text") or get("fallback"))
    words = words or get("value") or get("timestamp")
    style = as_object(element.get("style"))
    # Of the styles, only these two change what the words mean.
    mark = "`" if style.get("code") else "~" if style.get("strike") else ""
    return f"{mark}{words}{mark}"


def _link(address: str, label: str = "") -> str:
    address = as_markup(address).replace("|", "%7C")
    return f"<{address}|{label}>" if address and label else address or label


def _scalar(value: object) -> str:
    return str(value) if type(value) in (str, int, float) else ""


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))
