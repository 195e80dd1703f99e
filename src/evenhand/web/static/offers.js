// What the builder fetches as it is filled in: a provider's models, and how a table was read.

import { api } from "./api.js";
import { $, make, pairs } from "./dom.js";

const listed = new Set();

// Once a model's box names a provider, its models are offered too.
export async function offerModels(input) {
  if (input.list?.id !== "models") return;
  const prefix = input.value.slice(0, input.value.indexOf("/") + 1);
  if (listed.has(prefix) || ![...input.list.options].some((option) => option.value === prefix)) return;
  listed.add(prefix);
  const { models = [] } = await api("POST", `/api/v1/providers/${prefix}test`).catch(() => ({}));
  input.list.append(...models.map((model) => new Option(prefix + model)));
}

function reading(table) {
  const roles = Object.entries(table.roles).map(([role, column]) => `${role} = ${column}`).join(", ");
  const facts = [["Problems", table.problems.toLocaleString("en")], ["Grader", table.grader], ["Columns", roles], ["For a template or for scores", table.columns.join(", ")]];
  const head = make("tr", "", ...["Id", "Question", "Expected answer"].map((name) => make("th", "", name)));
  const rows = table.rows.map((row) => make("tr", "", ...[row.id, row.question, row.answer].map((cell) => make("td", "lines", cell))));
  return [
    make("h3", "", `How the table “${table.name}” was read`),
    pairs(facts),
    make("table", "", make("thead", "", head), make("tbody", "", ...rows)),
    make("ul", "notes", ...table.notes.map((note) => make("li", "", note))),
  ];
}

export function showTables(tables) {
  $("tables").replaceChildren(...tables.flatMap(reading));
}
