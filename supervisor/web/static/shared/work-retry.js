// Sends a failed message again, after showing which one that is.

import { toast } from "./actions.js";
import { call, get, sessionPath, withQuery } from "./api.js";
import { fill, h } from "./dom.js";
import { sessionLink } from "./routes.js";
import { WorkDialog } from "./work-dialog.js";

const TURNS_SEARCHED = 50;
const CHARS_QUOTED = 600;

// Without `messageId`, it is the last message.
export function retry({ id }, messageId = null) {
  const preview = h(".work-content");
  const dialog = new WorkDialog("Retry", "Send again", preview);
  const path = sessionPath(id, "retry");

  async function read() {
    const failed = await call("POST", withQuery(path, { dry_run: true }), { message_id: messageId });
    const { turns } = await get(sessionPath(id, "turns"), { order: "newest", limit: TURNS_SEARCHED });
    return [failed.id, turns.find((turn) => turn.role !== "assistant" && turn.message_ids?.includes(failed.id))?.text];
  }

  dialog.load(read, ([failedId, text]) => {
    const quote = text && h("blockquote.plain", {}, text.slice(0, CHARS_QUOTED), text.length > CHARS_QUOTED && "…");
    fill(preview, h("p", {}, "The agent gets this message again, with its files and its check."), quote);
    dialog.offer(async (requestId) => {
      await call("POST", path, { id: requestId, message_id: failedId, source: "web", attended: true });
      dialog.close();
      toast("The message was sent again. ", h("a", { href: sessionLink(id) }, "Follow the answer"));
    });
  });
}
