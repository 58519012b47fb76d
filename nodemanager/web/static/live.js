// Fetches the page again and again, and raises the alarm when that fails. The server has escaped all text.

import { healthIn, offline, showHealth } from "./health.js";
import { isInSight, keepingPlace, morph } from "./place.js";

const MIN_WAIT_MS = 2000;
const TIMEOUT_MS = 15000;
const PATIENCE_MS = 6000; // How late an answer may be before the page is called out of date.
const HIDDEN_WAIT_MS = 30000;
const HIDDEN_PATIENCE_MS = 90000; // Browsers run a hidden tab's timers as seldom as once a minute.
const LONGEST_CLICK_MS = 3000;

const hasData = (page) => page.getElementById("clock") !== null;
let health = healthIn(document);
let answeredAt = Date.now(); // Unlike `performance.now`, this goes on while the computer sleeps.
let waitMs = MIN_WAIT_MS;
let pressedAt = 0;
let latestRequest = 0;
let shownQuery = location.search;
let timer;

function checkHealth() {
  const allowedMs = waitMs + (document.hidden ? HIDDEN_PATIENCE_MS : PATIENCE_MS);
  const isLate = Math.abs(Date.now() - answeredAt) > allowedMs;
  const mayBeStale = isLate && hasData(document) && !health.isOffline;
  keepingPlace(() => showHealth(mayBeStale ? offline("Out of date") : health));
}

async function refresh() {
  const thisRequest = ++latestRequest;
  const began = performance.now();
  clearTimeout(timer);
  const page = await load();
  if (thisRequest !== latestRequest) return;
  // Wait ten times as long as the request took, so that a busy daemon is asked less often.
  waitMs = Math.max(page ? Math.min(10 * (performance.now() - began), TIMEOUT_MS) : 0, MIN_WAIT_MS);
  timer = setTimeout(refresh, document.hidden ? HIDDEN_WAIT_MS : waitMs);
  if (page && !hasData(document)) return location.reload();
  health = page ? healthIn(page) : offline("No answer");
  if (page) show(page);
  checkHealth();
}

// Returns the page as the daemon now serves it, or null if it gave none with data.
async function load() {
  const address = new URL(location.href);
  if (address.search === shownQuery) {
    const rows = [...document.querySelectorAll("[data-node]")].filter(isInSight);
    rows.forEach((row) => address.searchParams.append("keep", row.dataset.node));
  }
  try {
    const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    return hasData(page) ? page : null;
  } catch {
    return null;
  }
}

function show(page) {
  if (Date.now() - pressedAt < LONGEST_CLICK_MS) return; // A link that moved now would lose its click.
  answeredAt = Date.now();
  shownQuery = location.search;
  keepingPlace(() => {
    for (const part of ["#clock", "main"]) morph(document.querySelector(part), page.querySelector(part));
  });
  document.dispatchEvent(new Event("refreshed"));
}

// Shows another filter, span or page of nodes without loading a new document. An empty value is left out.
function choose(choices, delayMs) {
  const address = new URL(location.href);
  for (const [name, value] of Object.entries(choices)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
  latestRequest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, delayMs);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-sets]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const name = link.dataset.sets;
  choose({ [name]: new URL(link.href).searchParams.get(name) }, 0);
  if (name === "offset") document.getElementById("fleet").scrollIntoView();
});
const filter = document.getElementById("filter");
filter?.addEventListener("input", (event) => choose({ search: event.target.value, offset: "" }, 200));
filter?.addEventListener("submit", (event) => event.preventDefault());

document.addEventListener("pointerdown", () => (pressedAt = Date.now()));
for (const name of ["pointerup", "pointercancel"]) document.addEventListener(name, () => (pressedAt = 0));

// A tab that the browser freezes runs no timer, so its title must stop vouching for the cluster first.
document.addEventListener("freeze", () => {
  answeredAt = 0;
  checkHealth();
});
for (const name of ["visibilitychange", "resume"]) {
  document.addEventListener(name, () => {
    checkHealth();
    refresh();
  });
}
setInterval(checkHealth, 1000);
checkHealth();
timer = setTimeout(refresh, MIN_WAIT_MS);
