// Buttons, shortcuts and the question before a change, on every page.

import { $, api, attempt, confirmation, confirmed, onSubmit } from "./common.js";
import { refresh } from "./live.js";

/** Send what a control's data-post or data-delete names, then go to data-then or read again. */
async function send({ post, delete: remove, then }, body, parameters) {
  const answer = await api(post ? "POST" : "DELETE", post ?? remove, body, parameters);
  if (then === undefined) await refresh();
  else if (then) location.assign(then.replace("{id}", answer.id));
  else location.reload();
}

function act(control) {
  const dialog = $("#ask");
  const form = dialog && $("form", dialog);
  const order = { ...control.dataset }; // a live update may change the control meanwhile
  const { question, detail, verb } = order;
  if (!question || !(detail || form.elements.confirm)) {
    return attempt($("#notice"), () => send(order));
  }
  const go = $("[type=submit]", form);
  form.reset();
  $("h2", form).textContent = question;
  $("#ask-detail").textContent = detail ?? "";
  $("[role=alert]", form).textContent = "";
  go.textContent = verb;
  go.className = order.delete ? "danger" : "primary";
  form.oninput = () => (go.disabled = !confirmed(form));
  form.oninput();
  onSubmit(form, async () => {
    await send(order, undefined, confirmation(form));
    dialog.close();
  });
  dialog.showModal();
}

const commands = {
  refresh,
  close: (control) => control.closest("dialog").close(),
  open: (control) => $(control.dataset.dialog).showModal(),
  theme() {
    const root = document.documentElement.dataset;
    const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.theme = dark ? "light" : "dark";
  },
  live: (control) => (sessionStorage.still = control.checked ? "" : "yes"),
};

document.addEventListener("click", (event) => {
  const menu = $(".menu[open]");
  if (menu && !menu.contains(event.target)) menu.open = false;
  const control = event.target.closest(":is(button, input):is([data-post], [data-delete], [data-do])");
  if (control?.dataset.do) {
    commands[control.dataset.do](control);
  } else if (control) {
    event.preventDefault(); // a tick box changes only once the server has agreed
    if (event.detail < 2) act(control);
  }
});

document.addEventListener("dblclick", (event) => {
  const row = event.target.closest("[data-edit]");
  if (row && !event.target.closest("a, button, input")) location.assign(row.dataset.edit);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") $(".menu[open]")?.removeAttribute("open");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.target.closest("form")?.querySelector("[type=submit]").click();
  }
  const typing = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = $(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
});

for (const form of document.querySelectorAll("form[data-post]")) {
  onSubmit(form, async () => {
    const { confirm, ...body } = Object.fromEntries(new FormData(form));
    await send(form.dataset, body, confirmation(form));
    form.closest("dialog")?.close();
  });
}
if ($("[data-do=live]")) $("[data-do=live]").checked = !sessionStorage.still;
