// Shows whether the page is current and healthy: in the top bar, and in the tab's title and icon.

const bar = document.getElementById("bar");
const label = document.getElementById("health");
const icon = document.querySelector("link[rel=icon]");
const USUAL_ICON = icon.getAttribute("href");

// The icon is drawn here, because a daemon that has stopped cannot serve one.
function alarmIcon() {
  const colour = getComputedStyle(bar).getPropertyValue("--tone").trim();
  const mark = '<path d="M11 4v9m0 2v3" stroke="white" stroke-width="3"/>';
  const shape = `<rect width="22" height="22" rx="5" fill="${colour}"/>${mark}`;
  return `data:image/svg+xml,${encodeURIComponent(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 22 22">${shape}</svg>`)}`;
}

// Returns what the daemon says of its health in a page that it served.
export function healthIn(page) {
  const { className, dataset } = page.getElementById("bar");
  return { className, level: dataset.level, label: page.getElementById("health").textContent };
}

// Returns the health of a page that the daemon has not renewed.
export const offline = (label) => ({ className: "error not-current", level: "error", label, isOffline: true });

export function showHealth(health) {
  const name = document.querySelector("title").dataset.name;
  const isFine = health.level === "fine";
  bar.className = health.className;
  document.body.classList.toggle("offline", Boolean(health.isOffline));
  // Writing the same text again would make a screen reader repeat it.
  if (label.textContent !== health.label) label.textContent = health.label;
  document.title = isFine ? name : `${health.label} · ${name}`;
  const address = isFine ? USUAL_ICON : alarmIcon();
  if (icon.getAttribute("href") !== address) icon.href = address;
}
