// Server-sent events, read with fetch because EventSource cannot send a token.

import { restartable } from "../tasks.js";
import { request } from "./client.js";
/** @import { Params } from "../route.js" */

/** The node sends keep-alives, so this much silence means that the connection has died unnoticed. */
const SILENCE_MS = 50_000;

/**
 * Yields `open` once the subscription is in place, and then the node's events.
 * @param {Params} params
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<{ name: string, data: string }>}
 */
export async function* streamEvents(params, signal) {
  const connection = new AbortController();
  const giveUpAfter = restartable(() => connection.abort(), connection.signal);
  try {
    giveUpAfter(SILENCE_MS);
    const { body } = await request("stream", params, AbortSignal.any([signal, connection.signal]));
    yield { name: "open", data: "" };
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
      giveUpAfter(SILENCE_MS);
      const blocks = (unfinished + chunk).split("\n\n");
      unfinished = blocks.pop() ?? "";
      yield* blocks.map(parseEvent).filter(({ data }) => data);
    }
  } finally {
    connection.abort();
  }
}

/** @param {string} block */
function parseEvent(block) {
  const lines = block.split("\n");
  const field = (/** @type {string} */ prefix) =>
    lines.filter((line) => line.startsWith(prefix)).map((line) => line.slice(prefix.length).trim());
  return { name: field("event:")[0] ?? "message", data: field("data:").join("\n") };
}
