// One open conversation: follows its events into the views, and sends what the operator does.

import { follow, post, route } from "./api.js";
import { Chat } from "./chat.js";
import { Control } from "./control.js";
import { $, keepingEnd, setText } from "./dom.js";
import { openCall } from "./shown.js";
import { Timeline } from "./timeline.js";
import { Usage } from "./usage.js";
import { isLive, statusWords } from "./words.js";

export class Conversation {
  #closing = new AbortController();
  #stuck = false; // Whether only Resume can move things on: after a crash, or an expiry.

  constructor(id, team, graph, onTurn) {
    const { nodes, entry } = team.graph;
    this.id = id;
    this.graph = graph;
    this.onTurn = onTurn;
    this.control = new Control(nodes.find((node) => node.id === entry));
    this.chat = new Chat($("messages"), nodes[0].description, (command) => this.#decide(command));
    this.timeline = new Timeline($("timeline"), (called, ended) => openCall(id, called, ended));
    this.usage = new Usage($("usage"));
    this.#report(null);
    this.show();
    follow(id, this.#closing.signal, (events) => this.#add(events), (error) => {
      $("offline").hidden = !error;
      $("offline").title = error?.message ?? "";
    });
  }

  close() {
    this.#closing.abort();
  }

  /** Resolves, when the turn has ended, to whether the command was accepted. */
  async send(command) {
    this.#report(null);
    $("messages").scrollTop = $("messages").scrollHeight;
    try {
      await post(route(this.id, "commands"), command);
      return true;
    } catch (error) {
      this.#report(error.message);
      return false;
    }
  }

  async stop() {
    try {
      this.#stuck = !(await post(route(this.id, "cancel"))).cancelled;
      if (this.#stuck && this.control.status === "running") {
        this.#report("No process is running this turn: it was interrupted. Resume continues it.");
      }
    } catch (error) {
      this.#report(error.message);
    }
    this.show();
  }

  show() {
    if (this.#closing.signal.aborted) return;
    const { owner, human, status, blocked } = this.control;
    const [label, tone] = statusWords(status);
    const stuck = this.#stuck && ["running", "paused", "external"].includes(status);
    setText($("owner"), owner);
    setText($("status"), label);
    $("status").className = `pill ${tone}`;
    $("stop").hidden = status !== "running" || stuck;
    $("resume").hidden = !stuck && (blocked || !["failed", "stopped", "cancelled"].includes(status));
    $("take-over").hidden = human || !status;
    $("give-back").hidden = $("voice").hidden = !human;
    setText($("person"), `Reply as ${owner}`);
    $("text").placeholder = this.replying ? "Reply to the user" : "Write as the user";
    this.graph.show(this.control);
    this.usage.show();
  }

  /** Whether the composer speaks for the person who holds the conversation. */
  get replying() {
    return this.control.human && $("as-person").checked;
  }

  async #decide(command) {
    $("text").focus(); // The buttons are about to go, and would take the focus with them.
    const accepted = await this.send(command);
    this.#stuck = !accepted && command.type !== "answer"; // A wrong value can be put right.
    this.show();
    return accepted;
  }

  #add(events) {
    keepingEnd($("messages"), () => keepingEnd($("timeline"), () => {
      for (const event of events) {
        for (const view of [this.control, this.chat, this.timeline, this.usage]) view.add(event);
      }
      if (!events.every(isLive)) {
        this.#stuck = false;
        this.show();
      }
    }));
    if (events.some((event) => ["user_message", "turn_ended"].includes(event.type))) this.onTurn();
  }

  #report(message) {
    if (this.#closing.signal.aborted) return;
    $("error").hidden = !message;
    $("error").textContent = message ?? "";
  }
}
