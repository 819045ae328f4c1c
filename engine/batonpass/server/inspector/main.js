// Signs in, opens the conversation that the address names, and wires up the controls.

import { DENIED, get, hasToken, session, setToken } from "./api.js";
import { Conversation } from "./conversation.js";
import { $, h } from "./dom.js";
import { Graph } from "./graph.js";
import { List } from "./list.js";
import { setUpShell, showPane } from "./shell.js";

const YOUR_NAME = "batonpass-name";

let team, graph, list, conversation;

async function navigate() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("token")) {
    setToken(address.get("token"));
    history.replaceState(null, "", location.pathname); // Keeps the token out of bookmarks.
    team = null;
  }
  if (!team && !(await signIn())) return;
  const id = address.get("conversation") ?? newId();
  history.replaceState(null, "", `#${new URLSearchParams({ conversation: id })}`);
  conversation?.close();
  conversation = new Conversation(id, team, graph, () => list.refresh());
  list.select(id);
  showPane("chat");
  if (!address.has("conversation")) $("text").focus();
}

function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function signIn() {
  if (!hasToken()) return askForToken("");
  try {
    team = await get("team");
  } catch (error) {
    return askForToken(error.message);
  }
  $("sign-in").hidden = true;
  $("app").hidden = false;
  $("team-name").textContent = team.name;
  $("pattern").textContent = team.graph.nodes[0].pattern ?? "";
  document.title = `${team.name} · batonpass`;
  $("give-to").replaceChildren(h("option", { value: "" }, "Whoever would have been owner"),
    ...team.owners.map((name) => h("option", { value: name }, name)));
  graph = new Graph($("graph"), team.graph);
  list ??= new List();
  return true;
}

function askForToken(problem) {
  team = null;
  conversation?.close();
  $("app").hidden = $("offline").hidden = true;
  $("sign-in").hidden = false;
  $("sign-in-error").hidden = !problem;
  $("sign-in-error").textContent = problem;
  $("token").focus();
  return false;
}

function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    form.closest("dialog")?.close();
    handle();
  });
}

onSubmit($("sign-in"), () => {
  setToken($("token").value);
  $("token").value = "";
  navigate();
});

onSubmit($("composer"), async () => {
  const text = $("text").value;
  if (!text.trim()) return;
  $("text").value = "";
  const accepted = await conversation.send({ type: conversation.replying ? "human_reply" : "send", text });
  if (!accepted) $("text").value ||= text;
});

onSubmit($("take-over-dialog").firstElementChild, () => {
  localStorage.setItem(YOUR_NAME, $("your-name").value);
  $("as-person").checked = true;
  $("text").focus();
  conversation.send({ type: "take_over", by: $("your-name").value.trim() });
});

onSubmit($("give-back-dialog").firstElementChild, () => {
  $("text").focus();
  conversation.send({ type: "give_back", to: $("give-to").value || null });
});

$("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
});
$("take-over").addEventListener("click", () => {
  $("your-name").value = localStorage.getItem(YOUR_NAME) ?? "operator";
  $("take-over-dialog").showModal();
  $("your-name").select();
});
$("give-back").addEventListener("click", () => $("give-back-dialog").showModal());
$("resume").addEventListener("click", () => conversation.send({ type: "resume" }));
$("stop").addEventListener("click", () => conversation.stop());
$("voice").addEventListener("change", () => conversation.show());
$("new").addEventListener("click", () => (location.hash = "new"));
$("conversations").addEventListener("click", () => showPane("chat"));
session.addEventListener("denied", () => askForToken(DENIED));
addEventListener("hashchange", navigate);

setUpShell();
navigate();
