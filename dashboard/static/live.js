// Keeps a page current: fetches it again, and changes only what differs, so that focus and typing survive.
import { clearMessages, signInAgain } from "./requests.js";

const PERIOD_MS = 2000;
const idOf = (node) => node.getAttribute?.("id");
const alike = (old, fresh) => old.nodeName === fresh.nodeName && idOf(old) === idOf(fresh);

const update = (old, fresh) => {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (fresh.dataset.figure) {
    old.dataset.figure = fresh.dataset.figure;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const named = idOf(child) && [...old.children].find((one) => alike(one, child));
    while (named && next !== named && next.compareDocumentPosition(named) & Node.DOCUMENT_POSITION_FOLLOWING) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (next && alike(next, child)) {
      update(next, child);
      next = next.nextSibling;
    } else old.insertBefore(child, next);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
};

const take = (main, fresh) => {
  const focused = document.activeElement;
  // The page has moved on to another job. Nothing that was typed for the last one, or said of it, may stay.
  if (main.dataset.subject !== fresh.dataset.subject) {
    main.replaceChildren();
    clearMessages();
  }
  update(main, fresh);
  // Or the keyboard would start again from the top of the page.
  if (!focused.isConnected) main.focus({ preventScroll: true });
};

const setting = (page) => [...page.querySelectorAll("script[src], meta[name=csrf]")].map((one) => one.outerHTML).join();

// Fetches are numbered, so that a slow one cannot put an older page back.
let latest = 0;
let shown = 0;

// Resolves to whether the page is now at least as new as this call.
export const refresh = async () => {
  const main = document.querySelector("main[data-live]");
  if (!main || document.hidden) return false;
  const number = ++latest;
  let page;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    if (response.redirected) return signInAgain();
    if (response.ok) page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The banner below says so.
  }
  if (number < shown) return true;
  shown = number;
  document.getElementById("stale").hidden = Boolean(page);
  if (!page) return false;
  document.dispatchEvent(new Event("answering"));
  // Another sign-in, or a page that needs other scripts.
  if (setting(page) !== setting(document)) return location.reload();
  document.title = page.title;
  take(main, page.querySelector("main"));
  document.dispatchEvent(new Event("refreshed"));
  return true;
};

const loop = () => refresh().finally(() => setTimeout(loop, PERIOD_MS));
setTimeout(loop, PERIOD_MS);
document.addEventListener("visibilitychange", refresh);
