// What the conversation has spent, in all and by agent. A figure that no call reported is unknown.

import { h } from "./dom.js";
import { count, name, plural } from "./words.js";

const blank = () => ({ calls: 0, reported: 0, input: null, output: null, cost: null });
const tokens = (n) => (n === null ? "–" : count(n));
const money = (n) => (n === null ? "–" : n.toFixed(4));

export class Usage {
  #total = blank();
  #agents = new Map();
  #transfers = 0;
  #tools = 0;

  constructor(element) {
    this.element = element;
  }

  add(event) {
    this.#transfers += event.type === "transferred";
    this.#tools += event.type === "tool_started";
    if (event.type !== "model_called" && !event.usage) return;
    if (!this.#agents.has(event.agent)) this.#agents.set(event.agent, blank());
    for (const sum of [this.#total, this.#agents.get(event.agent)]) {
      sum.calls += event.type === "model_called";
      if (!event.usage) continue;
      sum.reported += 1;
      sum.input += event.usage.input;
      sum.output += event.usage.output;
      if (event.cost !== null) sum.cost += event.cost;
    }
  }

  show() {
    const total = this.#total;
    const tile = (label, value) => h("div", h("dt", label), h("dd", value));
    const cells = (sum) =>
      [count(sum.calls), tokens(sum.input), tokens(sum.output), money(sum.cost)].map((text) => h("td", text));
    const unreported = total.calls - total.reported;
    this.element.replaceChildren(h("div",
      h("dl.tiles",
        tile("Model calls", count(total.calls)),
        tile("Tool calls", count(this.#tools)),
        tile("Transfers", count(this.#transfers))),
      h("table",
        h("thead", h("tr", ["Agent", "Calls", "Tokens in", "Out", "Cost"].map((text) => h("th", { scope: "col" }, text)))),
        h("tbody", [...this.#agents].map(([agent, sum]) => h("tr", h("th", { scope: "row" }, name(agent)), cells(sum)))),
        h("tfoot", h("tr", h("th", { scope: "row" }, "Total"), cells(total)))),
      unreported > 0 && h("p.muted", `The totals leave out ${plural(unreported, "call")} that reported no tokens.`),
      total.reported > 0 && total.cost === null && h("p.muted", "Cost needs prices= on the Runner.")));
  }
}
