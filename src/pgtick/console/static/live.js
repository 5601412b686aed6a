// Keeps the parts of a page that are marked data-live up to date, by reading the page again.

import { $, $$ } from "./common.js";

const USUAL_WAIT = 2000;
let timer;
let latest = 0;

export async function refresh() {
  clearTimeout(timer);
  if (!$("[data-live]")) return;
  const mine = ++latest;
  const began = performance.now();
  const response = await fetch(location.href).catch(() => null);
  const text = await response?.text().catch(() => null);
  if (mine !== latest) return;
  $("#offline").hidden = Boolean(text);
  if (text) show(new DOMParser().parseFromString(text, "text/html"));
  // However slow the server is, an open page takes only a small share of its time.
  wait(Math.min(Math.max(USUAL_WAIT, 20 * (performance.now() - began)), 60000));
}

function wait(milliseconds) {
  timer = setTimeout(() => {
    const busy = document.hidden || $("dialog[open]") || !getSelection().isCollapsed;
    if (busy || sessionStorage.still) wait(USUAL_WAIT);
    else refresh();
  }, milliseconds);
}

function show(page) {
  if (page.body.dataset.page !== document.body.dataset.page) return location.reload();
  for (const part of $$("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
}

/** Change only what differs, so that focus, scrolling and open folds stay as they are. */
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.type === "checkbox") old.checked = fresh.checked;
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, index) => {
    const here = old.childNodes[index] ?? null;
    const match = child.id ? $(`:scope > #${child.id}`, old) : here && !here.id && here;
    if (!match) return old.insertBefore(child, here);
    while (old.childNodes[index] !== match) old.childNodes[index].remove();
    morph(match, child);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

wait(USUAL_WAIT);
