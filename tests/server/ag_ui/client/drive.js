// Runs the official client for the tests. Each line in is one run, and each line out its outcome.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agents = new Map();
const warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { name, options, add, parameters } = JSON.parse(line);
  if (!agents.has(name)) agents.set(name, new HttpAgent(options));
  const agent = agents.get(name);
  const events = [];
  agent.addMessages(add);
  try {
    await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  } catch (error) {
    warnings.push(String(error));
  }
  const { messages, state } = agent;
  console.log(JSON.stringify({ events, messages, state, complaints: warnings.splice(0) }));
}
