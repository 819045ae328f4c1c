// The team in rows, by distance from the entry agent, with whoever has control lit.

import { h, svg } from "./dom.js";
import { plural } from "./words.js";

const WIDTH = 420, HEIGHT = 46, ROW = 88, MARGIN = 8, ARC = 33;
const PER_ROW = 4;
const CROWDED = 24; // With more links than this, only those that matter now are drawn.
const RETURNING = ["delegation", "branch"];

export class Graph {
  #boxes = new Map();
  #links = [];

  constructor(element, { nodes, edges, entry }) {
    this.nodes = nodes.filter((node) => node.kind !== "pattern" || node.forks);
    const rows = rowsOf(this.nodes, edges, entry);
    const places = new Map();
    const [width, pitch] = rows.some((row) => row.length > 3) ? [86, 108] : [116, 144];
    rows.forEach((row, down) => row.forEach((id, across) => {
      const x = WIDTH / 2 + (across - (row.length - 1) / 2) * pitch;
      places.set(id, { x, y: MARGIN + HEIGHT / 2 + down * ROW, width, across });
    }));
    for (const link of linksOf(edges)) {
      const line = svg("path.link", { d: curve(places.get(link.source), places.get(link.target)) });
      line.classList.toggle("both", link.both);
      line.classList.toggle("returns", RETURNING.includes(link.kind));
      line.append(svg("title", link.tool ? `${link.kind}, by the tool ${link.tool}` : link.kind));
      this.#links.push({ ...link, line });
    }
    for (const node of this.nodes) this.#boxes.set(node, box(node, places.get(node.id), nodes));
    const height = 2 * MARGIN + HEIGHT + (rows.length - 1) * ROW + (rows.at(-1).length > 2 ? 24 : 0);
    const picture = svg("svg.graph", { viewBox: `0 0 ${WIDTH} ${height}`, role: "list" },
      svg("defs", arrowhead("head"), arrowhead("taken-head")),
      this.#links.map((link) => link.line), [...this.#boxes.values()]);
    picture.classList.toggle("crowded", this.#links.length > CROWDED);
    element.replaceChildren(picture, legend(edges));
  }

  show(control) {
    const owner = { agent: control.owner, path: control.human ? undefined : control.home };
    const holders = control.active.length ? control.active : [owner];
    const lit = new Set(holders.map((visit) => this.#id(visit)));
    const callers = new Set([...control.frames.values()].map((visit) => this.#id(visit)));
    const holding = { running: "active", paused: "paused", external: "paused" }[control.status] ?? "owner";
    for (const [node, element] of this.#boxes) {
      const state = lit.has(node.id) ? holding : callers.has(node.id) ? "waiting" : "";
      element.dataset.state = state;
      element.querySelector(".state").textContent = state;
      if (lit.has(node.id)) element.setAttribute("aria-current", "true");
      else element.removeAttribute("aria-current");
    }
    const taken = new Set(control.taken.map((ends) => ends.map((end) => this.#id(end)).join()));
    for (const { source, target, both, line } of this.#links) {
      line.classList.toggle("forth", taken.has(`${source},${target}`));
      line.classList.toggle("back", both && taken.has(`${target},${source}`));
      line.classList.toggle("near", lit.has(source) || (both && lit.has(target)));
    }
  }

  /** A person has no position in an event, and is found by name. */
  #id({ agent, path }) {
    const key = JSON.stringify(path);
    const fits = (node) => path ? JSON.stringify(node.path) === key : node.name === agent;
    return this.nodes.find(fits)?.id;
  }
}

function rowsOf(nodes, edges, entry) {
  const left = new Set(nodes.map((node) => node.id));
  const rows = [];
  for (let layer = [entry]; layer.length; ) {
    for (const id of layer) left.delete(id);
    for (let i = 0; i < layer.length; i += PER_ROW) rows.push(layer.slice(i, i + PER_ROW));
    const from = new Set(layer);
    const next = edges.filter((edge) => from.has(edge.source) && left.has(edge.target));
    layer = [...(next.length ? new Set(next.map((edge) => edge.target)) : left)];
  }
  return rows;
}

/** Edges, with each opposite pair of one kind as a single link that has two heads. */
function linksOf(edges) {
  const links = new Map();
  for (const edge of edges) {
    const opposite = links.get([edge.target, edge.source, edge.kind].join());
    const key = [edge.source, edge.target, edge.kind].join();
    if (opposite && edge.source !== edge.target) opposite.both = true;
    else if (!links.has(key)) links.set(key, { ...edge, both: false });
  }
  return [...links.values()];
}

function curve(a, b) {
  const side = a.width / 2 + 2, end = HEIGHT / 2 + 2, right = Math.sign(b.x - a.x);
  if (a === b) return `M${a.x + side} ${a.y - 10}c30 -12 30 32 0 20`;
  if (a.y === b.y && Math.abs(a.across - b.across) === 1) {
    return `M${a.x + right * side} ${a.y}H${b.x - right * side}`;
  }
  if (a.y === b.y) {
    const low = a.y + end + ARC;
    return `M${a.x} ${a.y + end}C${a.x + right * 20} ${low} ${b.x - right * 20} ${low} ${b.x} ${b.y + end}`;
  }
  const down = Math.sign(b.y - a.y);
  if (!right && (down < 0 || b.y - a.y > ROW)) {
    // Straight on would cross the boxes between, or lie on the link that came the other way.
    const x = a.x + side;
    return `M${x} ${a.y}C${x + 34} ${a.y} ${x + 34} ${b.y} ${x} ${b.y}`;
  }
  const x = a.x + right * a.width / 4, top = a.y + down * end, bottom = b.y - down * end;
  return `M${x} ${top}C${x} ${top + down * 30} ${b.x} ${bottom - down * 34} ${b.x} ${bottom}`;
}

function box(node, { x, y, width }, nodes) {
  const around = nodes.find((other) => other.id === node.parent);
  const tools = node.tools.length && plural(node.tools.length, "tool");
  const inner = around?.parent && `in ${around.pattern}`;
  const role = { human: "person", step: "step" }[node.kind] || node.pattern || inner || tools || "agent";
  const about = [node.name, node.description, tools && `Tools: ${node.tools.join(", ")}`];
  const frame = { x: x - width / 2, y: y - HEIGHT / 2, width, height: HEIGHT };
  return svg(`g.node.${node.kind}`, { role: "listitem" },
    svg("title", about.filter(Boolean).join("\n")),
    svg("rect", { ...frame, rx: 10 }),
    svg("foreignObject", frame,
      h("div.label", h("bdi.name", node.name), h("small", h("span.role", role), h("span.state")))));
}

function arrowhead(id) {
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  return svg("marker", { id, ...size, refX: 7, refY: 4, orient: "auto-start-reverse" },
    svg("path", { d: "M0 0 8 4 0 8z" }));
}

function legend(edges) {
  const returns = edges.map((edge) => RETURNING.includes(edge.kind));
  return h("p.legend",
    returns.includes(false) && h("span", "transfer"),
    returns.includes(true) && h("span.returns", "transfer and return"),
    edges.length > 0 && h("span.taken", "taken this turn"));
}
