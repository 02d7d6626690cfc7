"use strict";
// Requests to the cardiqc command that served this page. The page's `GetRoutes` and `PostRoutes` list what it may ask.

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";
// It is long because moving a phase loads the networks first.
const REQUEST_TIMEOUT_SECONDS = 300;

/**
 * @param {string} path
 * @param {object} query
 */
function serverAddress(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;
}

/**
 * Return the server's reply, or throw an error whose message is fit for the user.
 * @param {string} url
 * @param {RequestInit} options
 */
async function request(url, options = {}) {
  let reply;
  try {
    reply = await fetch(url, { ...options, signal: AbortSignal.timeout(1000 * REQUEST_TIMEOUT_SECONDS) });
  } catch {
    throw new Error("cardiqc doesn't answer. If it has stopped, start it again and open the new address.");
  }
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

/** @type {<Path extends keyof GetRoutes>(path: Path, query: GetRoutes[Path]["query"]) => Promise<GetRoutes[Path]["reply"]>} */
const get = (path, query) => request(serverAddress(path, query));

/** @type {<Path extends keyof PostRoutes>(path: Path, body: PostRoutes[Path]["body"], query?: object) => Promise<PostRoutes[Path]["reply"]>} */
const post = (path, body, query) =>
  request(serverAddress(path, query), { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Wrap a slider's work so that only one call runs at a time. Any calls made meanwhile become a single further run.
 * `work` is given a function that tells whether no further run is waiting.
 * @param {(isLatest: () => boolean) => Promise<void>} work
 */
function latestOnly(work) {
  let running = false;
  let requested = false;
  return async () => {
    requested = true;
    if (running) return;
    running = true;
    while (requested) {
      requested = false;
      await work(() => !requested);
    }
    running = false;
  };
}
