// The server's routes. Addresses are relative, so the page works under any prefix.

const TOKEN = `batonpass-token:${location.pathname}`;
const RETRY_MS = 1000;

export const DENIED = "That token was not accepted. A restarted server prints a new link.";

/** Dispatches "denied" when the token is refused. */
export const session = new EventTarget();
export const hasToken = () => Boolean(sessionStorage.getItem(TOKEN));
export const setToken = (token) => sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));
export const route = (id, rest) => `conversations/${encodeURIComponent(id)}/${rest}`;

async function request(path, { headers, ...options } = {}) {
  const authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const response = await fetch(path, { ...options, headers: { ...headers, authorization } }).catch(
    (cause) => Promise.reject(new Error("The server cannot be reached.", { cause })),
  );
  if (response.ok) return response;
  if (response.status === 401 || response.status === 403) {
    session.dispatchEvent(new Event("denied"));
    throw new Error(DENIED);
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

export const get = async (path) => (await request(path)).json();

export async function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Pass on a conversation's events in batches, until `signal` aborts, reconnecting as needed. */
export async function follow(id, signal, onEvents, onTrouble) {
  let last = 0;
  while (!signal.aborted) {
    try {
      // EventSource cannot send a header, and the token must stay out of the address.
      const headers = { "last-event-id": last };
      const response = await request(route(id, "events"), { signal, headers });
      for await (const events of batches(response.body)) {
        if (signal.aborted) return;
        const failure = events.find((event) => !event.type);
        if (failure) throw new Error(failure.error.message);
        last = events.at(-1)?.seq ?? last;
        onTrouble(null);
        if (events.length) onEvents(events);
      }
    } catch (error) {
      if (!signal.aborted) onTrouble(error);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function* batches(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield lines
      .filter((line) => line.startsWith("data: "))
      .map((line) => JSON.parse(line.slice(6), exactNumbers));
  }
}

/** An operator must see the very number to be approved, also one too long for a double. */
function exactNumbers(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
}
