"use strict";
// Requests to the cardiqc command that served this page.

const TOKEN = new URLSearchParams(location.search).get("token");
// Moving a phase loads the networks first.
const SECONDS_TO_WAIT = 300;

const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;

async function request(url, options) {
  let reply;
  try {
    reply = await fetch(url, { ...options, signal: AbortSignal.timeout(1000 * SECONDS_TO_WAIT) });
  } catch {
    throw new Error("cardiqc doesn't answer. If it has stopped, start it again and open the new address.");
  }
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

const ask = (path, query) => request(address(path, query));
const send = (path, content, query) =>
  request(address(path, query), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) });

// For a slider: one piece of work at a time, and then one more for wherever the slider has come to meanwhile.
function latestOnly(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await work(() => !again);
    }
    running = false;
  };
}
