// The query page.

import { $, api, confirmation, element, onSubmit } from "./common.js";

const form = $("#query-form");
const { sql, database } = form.elements;
if (sessionStorage.query) sql.value = sessionStorage.query;
sessionStorage.removeItem("query");

function row(tag, values) {
  const line = document.createElement("tr");
  line.append(...values.map((value) => element(tag, value ?? "NULL", value === null ? "soft" : "")));
  return line;
}

onSubmit(form, async () => {
  $("#answer").hidden = true;
  const body = { sql: sql.value, database: database.value };
  const answer = await api("POST", form.dataset.run, body, confirmation(form));
  const { columns, rows, row_count: count, status, error } = answer;
  $("#answer thead").replaceChildren(row("th", columns));
  $("#answer tbody").replaceChildren(...rows.map((values) => row("td", values)));
  $("#answer .scroll").hidden = !columns.length;
  $("#answer h2").textContent = status || "Result";
  $("#shown").textContent = count > rows.length ? `The first ${rows.length} of ${count} rows` : "";
  $("#answer").hidden = Boolean(error) && !rows.length;
  if (error) throw new Error(error);
});
