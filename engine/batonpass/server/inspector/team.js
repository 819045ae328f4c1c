// The team as the server describes it.

import { get } from "./api.js";

export async function loadTeam() {
  const [team, { tools, data }] = await Promise.all([get("team"), get("inspector/team")]);
  const { nodes, entry } = team.graph;
  const byPath = new Map(nodes.map((node) => [JSON.stringify(node.path), node]));
  return {
    ...team,
    /** The data's defaults, or null if the runner has no data. */
    data,
    entry: nodes.find((node) => node.id === entry),
    /** The JSON Schemas of a tool's `parameters` and, if it is external, of its `answer`. */
    schemasOf: (agent, name) => tools.find((tool) => tool.agent === agent && tool.name === name),
    /** Where a visit takes place. A person has no position in an event, and is found by name. */
    nodeOf({ agent, path }) {
      const node = path ? byPath.get(JSON.stringify(path)) : nodes.find((node) => node.name === agent);
      return node?.name === agent ? node : undefined;
    },
  };
}
