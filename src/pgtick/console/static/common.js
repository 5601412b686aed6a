// What every page's script needs. Pages change things only through the JSON API.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

/** The answer's JSON. A refusal is thrown, with its words as the message. */
export async function api(method, address, body, parameters = {}) {
  const url = new URL(address, location.href);
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  const response = await fetch(url, {
    method,
    headers: { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The console does not answer. Is it still running?");
  });
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (response.ok) return answer;
  throw new Error([answer.error, answer.hint].filter(Boolean).join("\n"));
}

/** Run `work`, and show its refusal, if any, in `place`. */
export async function attempt(place, work) {
  place.textContent = "";
  try {
    await work();
  } catch (error) {
    place.textContent = error.message;
    place.scrollIntoView({ block: "nearest" });
  }
}

/** A form's submit handler that a second click cannot run twice at once. */
export function onSubmit(form, work) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    await attempt($("[role=alert]", form), () => work(event));
    form.ariaBusy = null;
  };
}

/** Whether the database's name is typed, in a form that asks for it. The server checks too. */
export function confirmed(form) {
  const box = form.elements.confirm;
  return !box || box.value === box.dataset.expected;
}

export const confirmation = (form) =>
  form.elements.confirm ? { confirm: form.elements.confirm.value } : {};

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}
