// Keeps a page current: fetches it again, and changes only what differs, so that focus and typing survive.
{
  const PERIOD_MS = 2000;
  const alike = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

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
      const named = child.id && [...old.children].find((one) => alike(one, child));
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

  const setting = (page) => [...page.querySelectorAll("script[src], meta[name=csrf]")].map((one) => one.outerHTML).join();

  let latest = 0;
  const refresh = async () => {
    const main = document.querySelector("main[data-live]");
    if (!main || document.hidden) return;
    const number = ++latest;
    let page;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      if (response.redirected) return location.assign("/login");
      if (response.ok) page = new DOMParser().parseFromString(await response.text(), "text/html");
    } catch {
      // The banner below says so.
    }
    if (number !== latest) return;
    document.getElementById("stale").hidden = Boolean(page);
    if (!page) return;
    // Another sign-in, or a page that needs other scripts.
    if (setting(page) !== setting(document)) return location.reload();
    document.title = page.title;
    update(main, page.querySelector("main"));
    document.dispatchEvent(new Event("refreshed"));
  };

  const loop = () => refresh().finally(() => setTimeout(loop, PERIOD_MS));
  setTimeout(loop, PERIOD_MS);
  document.addEventListener("changed", refresh);
  document.addEventListener("visibilitychange", refresh);
}
