// Each turn's model calls, tool calls, transfers and returns, in order.

import { h } from "./dom.js";
import { count, duration, isLive, json, move, name, statusAfter, statusPill, when } from "./words.js";

const MAX_INDENT = 4;

export class Timeline {
  #turn = null;
  #depths = new Map();
  #calls = new Map(); // the model call in flight, by frame
  #tools = new Map(); // running tools, by call id
  #steps = new Set(); // the frames that are a step's
  #external = new Set(); // the requests that wait for an answer

  /** `open(called, ended)` shows what an agent was sent. */
  constructor(element, open) {
    this.element = element;
    this.open = open;
    this.empty = h("p.empty", "Transfers, returns and calls will appear here.");
    element.replaceChildren(this.empty);
  }

  add(event) {
    if (event.type === "tool_progress") return this.#reported(event);
    if (isLive(event)) return;
    if (event.position?.step) this.#steps.add(event.seq);
    if (this.#turn?.number !== event.turn) this.#begin(event);
    const depth = this.#depths.get(event.frame) ?? 0;
    const row = this.#row(event);
    if (event.type === "transferred") {
      this.#depths.set(event.seq, depth + ["delegation", "branch"].includes(event.kind));
    }
    for (const item of [row, written(event)].filter(Boolean)) {
      item.style.setProperty("--depth", Math.min(depth, MAX_INDENT));
      this.#turn.list.append(item);
    }
  }

  #begin({ turn, at }) {
    this.empty.remove();
    this.#turn = { number: turn, pill: statusPill("running"), list: h("ol") };
    const heading = h("h3", `Turn ${turn}`, h("time", when(at)), this.#turn.pill);
    this.element.append(h("section", heading, this.#turn.list));
  }

  #row(event) {
    const { agent } = event;
    switch (event.type) {
      case "user_message":
        if (event.blocked) return row("warn", "A hook blocked the user's message");
        return row("said", ["The user wrote to ", name(agent)]);
      case "replied":
      case "human_replied":
        return row("said", [name(agent), event.call ? " asked the user" : " replied"]);
      case "model_called":
        return this.#called(event);
      case "model_replied":
      case "model_failed":
      case "summarised":
        return this.#answered(event);
      case "tool_started":
        return this.#started(event);
      case "tool_finished":
        return this.#finished(event);
      case "transferred":
        return row("transfer", move(event), "", event.packet ? json(event.packet) : event.task);
      case "returned":
        return row(event.status === "ok" ? "transfer" : "bad", move(event), event.status, event.text);
      case "transfer_refused":
        return row("bad", ["No transfer to ", name(event.target)], "refused", event.reason);
      case "approval_requested":
        if (event.external) this.#external.add(event.id);
        return row("warn", [`${event.external ? "Answer" : "Approval"} asked for `, h("code", event.tool)], "", json(event.arguments));
      case "approval_decided":
        if (event.decision === "approved" && this.#external.has(event.id)) return row("warn", "Answered");
        return row("warn", `Approval: ${event.decision}`, "", event.reason);
      case "retried":
        return row("warn", [name(agent), " is asked again"], event.cause, event.note);
      case "acted":
        return row("tool", [name(agent), " chose ", h("code", event.action)], "", event.value);
      case "resumed":
        return row("said", "Resumed");
      case "turn_ended":
        this.#turn.pill.replaceWith(statusPill(event.status === "paused" ? statusAfter(event) : event.status));
        for (const call of this.#calls.values()) call.note.textContent = "no reply";
        this.#calls.clear();
        return event.reason && row("bad", "The turn ended early", "", event.reason);
    }
  }

  #called(event) {
    const call = { event, ended: null, note: h("small", "waiting…") };
    this.#calls.get(event.frame)?.note.replaceChildren("no reply");
    this.#calls.set(event.frame, call);
    const button = h("button.line", { onclick: () => this.open(event, call.ended), "aria-haspopup": "dialog" },
      h("span", name(event.agent), " ", h("span.link", "model call")), call.note);
    return h("li.model", button);
  }

  #answered(event) {
    const call = this.#calls.get(event.frame);
    this.#calls.delete(event.frame);
    call.ended = event;
    const tokens = event.usage && `${count(event.usage.input + event.usage.output)} tokens`;
    call.note.textContent = [tokens, duration(event.at - call.event.at)].filter(Boolean).join(" · ");
    return event.error && row("bad", "The model gave no reply", event.status, event.error);
  }

  #started(event) {
    const item = this.#steps.has(event.frame)
      ? row("tool", ["Step ", h("code", event.tool)], "running…", "A step takes no arguments.")
      : row("tool", h("code", event.tool), "running…", `Arguments\n${json(event.arguments)}`);
    this.#tools.set(event.call, { item, at: event.at });
    return item;
  }

  #reported({ call, value }) {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    this.#tools.get(call)?.item.querySelector("small").replaceChildren(`${text.slice(0, 40)}…`);
  }

  #finished({ call, tool, status, result, at }) {
    const started = this.#tools.get(call);
    if (!started) return row("bad", h("code", tool), status, result);
    this.#tools.delete(call);
    started.item.querySelector("small").textContent = `${status} · ${duration(at - started.at)}`;
    started.item.querySelector("pre").append(`\n\nResult\n${result}`);
    if (status === "error" || status === "unknown") started.item.className = "bad";
  }
}

function written({ writes = [] }) {
  const lines = writes.map(({ op, field, value }) => `${field} ${op === "set" ? "=" : "+="} ${json(value)}`);
  return writes.length > 0 && row("tool", "Data written", writes.map((write) => write.field).join(", "), lines.join("\n"));
}

function row(kind, words, note = "", detail = "") {
  const line = [h("span", words), h("small", note)];
  return h(`li.${kind}`,
    detail ? h("details", h("summary.line", line), h("pre", detail)) : h("div.line", line));
}
