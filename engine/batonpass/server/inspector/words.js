// How statuses, transfers and figures read.

import { h } from "./dom.js";

const STATUSES = {
  running: ["Working", "accent"],
  replied: ["Replied", "plain"],
  paused: ["Needs approval", "warn"],
  external: ["Needs an answer", "warn"],
  with_human: ["With a person", "person"],
  given_back: ["Given back", "plain"],
  stopped: ["Stopped", "bad"],
  cancelled: ["Cancelled", "plain"],
  failed: ["Failed", "bad"],
};

const MOVES = {
  handoff: "handed off to",
  route: "routed to",
  fallback: "fell back to",
  step: "passed on to",
  delegation: "delegated to",
  branch: "branched to",
  give_back: "gave back to",
  reset: "was replaced by",
};

export const statusWords = (status) => STATUSES[status] ?? ["New", "plain"];

/** Whether a stream gives `event` and no store keeps it. */
export const isLive = ({ type }) => ["text_delta", "reasoning_delta", "tool_progress"].includes(type);

/** What a conversation shows after a `turn_ended`. A blocked message leaves requests pending. */
export function statusAfter({ status, approvals }) {
  if (!approvals.length) return status;
  return approvals.every((request) => request.external) ? "external" : "paused";
}

export function statusPill(status) {
  const [label, tone] = statusWords(status);
  return h(`span.pill.${tone}`, label);
}

export const name = (text) => h("b", h("bdi", text));

/** A `transferred` or a `returned` event as a sentence. */
export function move({ type, kind, source, target }) {
  if (kind === "takeover") return [name(target), " took over from ", name(source)];
  return [name(source), ` ${type === "returned" ? "returned to" : MOVES[kind]} `, name(target)];
}

export const count = (n) => n.toLocaleString("en");
export const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;
export const json = (value) => JSON.stringify(value, null, 2);

export function duration(seconds) {
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export function when(at) {
  const date = new Date(at * 1000);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" })
    : date.toLocaleDateString([], { dateStyle: "medium" });
}
