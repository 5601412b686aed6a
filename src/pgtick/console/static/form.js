// The job form. The server reads the schedule and writes the SQL; this only carries them.

import { $, $$, api, attempt, confirmation, confirmed, element, onSubmit } from "./common.js";

const form = $("#job-form");
const { id, save, preview: previewAddress, then, query } = form.dataset;
const steps = $("#steps");
const text = $("[name=text]", form);
const saveButton = $("[type=submit]", form);
let preview = {};
let latest = 0;
let timer;

const raw = (input) => (input.type === "checkbox" ? input.checked : input.value);
const loaded = new Map($$("[data-type]", form).map((input) => [input, raw(input)]));

function valueOf(input) {
  const value = raw(input);
  if (value === "") return null;
  if (input.dataset.type === "text[]") return value.split("\n").filter((line) => line.trim());
  if (input.dataset.type !== "jsonb") return value;
  try {
    // Numbers pass as they were typed: JavaScript would round a long one.
    return JSON.parse(value, (_, item, context) =>
      typeof item === "number" && context ? JSON.rawJSON(context.source) : item);
  } catch (error) {
    throw new Error(`${input.name} is not valid JSON: ${error.message}`);
  }
}

/** Only what was edited, so that Save cannot undo what someone else changed meanwhile. */
function edited(inputs) {
  const changed = inputs.filter((input) => raw(input) !== loaded.get(input));
  return Object.fromEntries(changed.map((input) => [input.name, valueOf(input)]));
}

function builder() {
  const data = new FormData(form);
  const fields = { choice: data.get("choice"), text: data.get("text"), weekdays: data.getAll("weekdays") };
  for (const input of $$(".builder [type=number]")) fields[input.name] = input.value || input.min;
  return fields;
}

const readSteps = () => $$(".step", form).map((step) =>
  ({ id: step.dataset.id, ...edited($$("[data-type]", step)) }));
let { choice } = builder();
const first = JSON.stringify({ builder: builder(), steps: readSteps() });

function job() {
  const fields = edited($$("[data-type]", form).filter((input) => !input.closest(".step")));
  const was = JSON.parse(first);
  if (!id) fields.database = form.querySelector("#job-database").value;
  if (!id || JSON.stringify(builder()) !== JSON.stringify(was.builder)) fields.builder = builder();
  if (JSON.stringify(readSteps()) !== JSON.stringify(was.steps)) {
    fields.steps = readSteps();
    fields.steps_read = was.steps.map((step) => step.id);
  }
  return fields;
}

async function readPreview() {
  clearTimeout(timer);
  const mine = ++latest;
  let answer;
  try {
    answer = await api("POST", previewAddress, job());
  } catch (error) {
    answer = { ...preview, sql: null, incomplete: error.message };
  }
  if (mine !== latest) return;
  preview = answer;
  text.ariaInvalid = String(Boolean(preview.problem));
  $("#written").textContent = preview.schedule ?? text.value;
  $("#words").replaceChildren(element("span", preview.problem ?? preview.words ?? "", preview.problem ? "bad" : ""));
  $("#next").textContent = preview.next_in_words ?? "";
  $("#sql").textContent = preview.sql ?? `-- ${preview.incomplete}`;
  $("#replaces").textContent = preview.replaces
    ? `A job of this name exists (job ${preview.replaces}). Saving replaces it.` : "";
  saveButton.textContent = preview.replaces ? "Replace job" : "Save";
  for (const button of $$("[data-script]")) button.disabled = !preview.sql;
  saveButton.disabled = !preview.sql || !confirmed(form);
}

/** Cron starts from the schedule that the choice before it wrote. */
async function carryOver(from) {
  const before = text.value;
  const { schedule } = await api("POST", previewAddress, { builder: { ...builder(), choice: from } });
  if (text.value === before) text.value = schedule;
  changed();
}

function changed() {
  const previous = choice;
  choice = builder().choice;
  if (choice === "cron" && previous !== "cron") {
    saveButton.disabled = true;
    attempt($("[role=alert]", form), () => carryOver(previous));
  }
  for (const part of $$("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(choice);
  $$(".step h3", form).forEach((title, index) => (title.textContent = `Step ${index + 1}`));
  clearTimeout(timer);
  timer = setTimeout(readPreview, 80);
}

form.addEventListener("input", ({ target }) => {
  if (target.matches(".builder [type=number]") && target.value) {
    const inRange = Math.min(Math.max(Math.trunc(target.value), target.min), target.max);
    if (inRange !== Number(target.value)) target.value = inRange;
  }
  changed();
});

onSubmit(form, async () => {
  const replace = preview.replaces ? { replace: true } : {};
  const saved = await api(id ? "PATCH" : "POST", save, job(), { ...confirmation(form), ...replace });
  location.assign(then.replace("{id}", saved.id));
});

const scripts = {
  async copy(button) {
    await navigator.clipboard.writeText(preview.sql);
    $("span", button).textContent = "Copied";
    setTimeout(() => ($("span", button).textContent = "Copy"), 2000);
  },
  file() {
    const href = URL.createObjectURL(new Blob([preview.sql + "\n"], { type: "application/sql" }));
    const download = `${$("#job-name").value || "job"}.sql`;
    Object.assign(document.createElement("a"), { href, download }).click();
  },
  query() {
    if (preview.hides_passwords) throw new Error("This SQL would store ******** as a password. Use Save.");
    sessionStorage.query = preview.sql;
    location.assign(query);
  },
};

let added = 0;
const stepTools = {
  add() {
    const step = $("#new-step").content.firstElementChild.cloneNode(true);
    added += 1;
    for (const name of ["id", "for", "aria-describedby"]) {
      for (const part of $$(`[${name}]`, step)) part.setAttribute(name, `${part.getAttribute(name)}-${added}`);
    }
    steps.append(step);
    for (const input of $$("[data-type]", step)) loaded.set(input, raw(input));
    $("input", step).focus();
  },
  up: (step) => step.previousElementSibling && step.after(step.previousElementSibling),
  down: (step) => step.nextElementSibling && step.before(step.nextElementSibling),
  remove(step) {
    step.remove();
    $("[data-step=add]").focus();
  },
};

form.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.step) {
    stepTools[button.dataset.step](button.closest(".step"));
    changed();
  } else if (button?.dataset.script) {
    attempt($("[role=alert]", form), async () => {
      await readPreview();
      if (preview.sql) await scripts[button.dataset.script](button);
    });
  }
});

changed();
