// Past conversations, the most recent first.

import { get } from "./api.js";
import { $, h } from "./dom.js";
import { statusPill, statusWords, when } from "./words.js";

const PAGE = 50, MOST = 1000, REFRESH_MS = 3000;

const statusOf = (row) => (row.external ? "external" : row.status);

export class List {
  #limit = PAGE;
  #rows = [];
  #current = null;
  #drawn = "";

  constructor() {
    $("filter").addEventListener("input", () => this.#draw());
    $("more").addEventListener("click", () => {
      this.#limit = Math.min(this.#limit * 2, MOST);
      this.refresh();
    });
    this.#poll();
  }

  select(id) {
    this.#current = id;
    this.#draw();
  }

  async refresh() {
    // The last list stays up while the server is away; the header says that it is.
    const found = await get(`conversations?limit=${this.#limit}`).catch(() => null);
    this.#rows = found?.conversations ?? this.#rows;
    this.#draw();
  }

  async #poll() {
    if (!document.hidden && !$("app").hidden) await this.refresh();
    setTimeout(() => this.#poll(), REFRESH_MS);
  }

  #draw() {
    const wanted = $("filter").value.trim().toLowerCase();
    const rows = this.#rows.filter((row) =>
      [row.id, row.last_message, row.owner, statusWords(statusOf(row))[0]].join(" ").toLowerCase().includes(wanted));
    $("more").hidden = this.#rows.length < this.#limit || this.#limit === MOST;
    $("no-conversations").hidden = rows.length > 0;
    const drawn = JSON.stringify([rows, this.#current]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    const focused = document.activeElement.href;
    $("conversations").replaceChildren(...rows.map((row) => h("li", this.#link(row))));
    for (const link of $("conversations").querySelectorAll("a")) if (link.href === focused) link.focus();
  }

  #link(row) {
    const { id, last_message, updated, owner } = row, status = statusOf(row);
    const href = `#${new URLSearchParams({ conversation: id })}`;
    return h("a", { href, title: id, "aria-current": id === this.#current },
      h("bdi.title", last_message || id), h("time", when(updated)),
      h("span.about", owner && h("bdi", owner), h("code", id.length > 16 ? id.slice(-8) : id)),
      status && status !== "replied" && statusPill(status));
  }
}
