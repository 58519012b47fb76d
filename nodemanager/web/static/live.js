// Fetches the page again, and replaces the parts that have changed. The server has escaped all text.
"use strict";

const MIN_WAIT_MS = 2000;
const TIMEOUT_MS = 15000;
let timer;
let latestRequest = 0;

async function refresh() {
  const thisRequest = ++latestRequest;
  const began = performance.now();
  clearTimeout(timer);
  if (document.hidden) return;
  const page = await load();
  if (thisRequest !== latestRequest) return;
  document.getElementById("offline").hidden = page !== null;
  document.body.classList.toggle("offline", page === null);
  if (page) {
    document.querySelectorAll("[data-live]").forEach((part) => update(part, page.getElementById(part.id)));
    document.dispatchEvent(new Event("refreshed"));
  }
  // Wait ten times as long as the request took, so that a busy daemon is asked less often.
  const wait = Math.min(10 * (performance.now() - began), TIMEOUT_MS);
  timer = setTimeout(refresh, Math.max(wait, MIN_WAIT_MS));
}

async function load() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    return page.getElementById("clock") && page;
  } catch {
    return null;
  }
}

function update(part, fresh) {
  const selection = getSelection();
  const beingCopied = !selection.isCollapsed && part.contains(selection.anchorNode);
  if (!fresh || beingCopied || part.isEqualNode(fresh)) return;
  const focused = part.contains(document.activeElement) && document.activeElement.href;
  part.replaceWith(fresh);
  [...fresh.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

document.getElementById("filter")?.addEventListener("input", (event) => {
  const address = new URL(location.href);
  address.searchParams.set("search", event.target.value);
  address.searchParams.delete("offset");
  history.replaceState(null, "", address);
  latestRequest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
});
document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, MIN_WAIT_MS);
