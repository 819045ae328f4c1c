// What was said, with the transfers between and the approvals that wait.

import { h } from "./dom.js";
import { isLive, json, move, name, statusPill, statusWords, when } from "./words.js";

const DECISIONS = { approved: ["Approved", "good"], rejected: ["Rejected", "bad"], void: ["Void", "plain"] };

export class Chat {
  #approvals = new Map();
  #draft = null;

  /** `decide(command)` sends a decision, and resolves to whether it was accepted. */
  constructor(element, description, decide) {
    this.element = element;
    this.decide = decide;
    this.welcome = h("div.welcome", h("h2", "Write to the team as a user"),
      h("p", description || "Each transfer, tool call and model call shows as it happens."));
    element.replaceChildren(this.welcome);
  }

  add(event) {
    this.welcome.remove();
    if (event.type === "text_delta") return this.#stream(event);
    if (isLive(event)) return;
    // Only the stored reply is sure to have reached the user.
    this.#draft?.remove();
    this.#draft = null;
    const item = this.#item(event);
    if (item) this.element.append(item);
  }

  #stream(event) {
    if (!event.to_user) return;
    if (!this.#draft) {
      this.#draft = bubble("agent.draft", { ...event, text: "" });
      this.#draft.setAttribute("aria-hidden", "true");
      this.element.append(this.#draft);
    }
    this.#draft.querySelector(".text").append(event.text);
  }

  #item(event) {
    switch (event.type) {
      case "user_message":
        return bubble("user", { ...event, agent: event.blocked ? "User (blocked: no agent sees this)" : "User" });
      case "replied":
        return bubble("agent", event);
      case "human_replied":
        return bubble("person", event);
      case "transferred":
      case "returned":
        return h("p.move", h("span", move(event)));
      case "approval_requested":
        return this.#approval(event);
      case "approval_decided":
        return this.#decided(event);
      case "turn_ended":
        return event.reason && h("p.error", h("b", `${statusWords(event.status)[0]}: `), event.reason);
    }
  }

  #approval(event) {
    const reason = h("input", { placeholder: "Reason, if you reject", "aria-label": "Reason, if you reject" });
    const send = async (command) => {
      actions.disabled = true;
      actions.disabled = await this.decide({ ...command, id: event.id });
    };
    const answer = h("input", { placeholder: "Result, as JSON or text", "aria-label": "Result" });
    const actions = h(event.external ? "fieldset.actions.external" : "fieldset.actions", reason,
      h("button", { onclick: () => send({ type: "reject", reason: reason.value }) }, "Reject"),
      event.external
        ? [answer, h("button.primary", { onclick: () => send({ type: "answer", value: parsed(answer.value) }) }, "Answer")]
        : h("button.primary", { onclick: () => send({ type: "approve" }) }, "Approve"));
    const card = h("section.approval.pending", { "aria-label": "Approval" },
      h("header", h("span", name(event.agent), " asks to call ", h("code", event.tool)), statusPill(event.external ? "external" : "paused")),
      h("dl", fields(event.arguments)),
      event.rules.length > 0 && h("p.muted", `It breaks ${event.rules.join(", ")}: ${event.why}`),
      event.expires && h("p.muted", `Expires: ${new Date(event.expires * 1000).toLocaleString()}`),
      actions);
    this.#approvals.set(event.id, { card, external: event.external });
    return card;
  }

  #decided({ id, decision, reason, edited }) {
    const { card, external } = this.#approvals.get(id);
    let [label, tone] = DECISIONS[decision];
    if (external && decision === "approved") label = "Answered";
    if (edited) {
      label = "Approved with edits";
      card.querySelector("dl").replaceChildren(...fields(edited.changed ?? edited.arguments));
    }
    card.classList.remove("pending");
    card.querySelector(".pill").replaceWith(h(`span.pill.${tone}`, label));
    card.querySelector(".actions").remove();
    if (reason) card.append(h("p.muted", reason));
  }
}

function fields(values) {
  return Object.entries(values).flatMap(([key, value]) => [h("dt", key), h("dd", json(value))]);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function bubble(kind, { agent, at, text, attachments = [] }) {
  return h(`article.message.${kind}`,
    h("header", name(agent), h("time", when(at))),
    h("div.text", { dir: "auto" }, text, attachments.map(attachment)));
}

function attachment({ url, name, media_type }) {
  // A web address is not fetched: that would tell its owner who is looking.
  return url.startsWith("data:image/")
    ? h("img", { src: url, alt: name })
    : h("span.file", `${name} (${media_type})`);
}
