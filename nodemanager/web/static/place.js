// Changes the page while keeping the reader's place: the rows in sight, the focus and the selected text.

const topOf = (element) => element.getBoundingClientRect().top;

export function isInSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > document.getElementById("bar").getBoundingClientRect().bottom && top < innerHeight;
}

// Makes `part` like `fresh`. Elements that are in both stay the same objects, and so keep the focus.
export function morph(part, fresh) {
  Idiomorph.morph(part, fresh, {
    callbacks: {
      beforeNodeMorphed(old, wanted) {
        if (old.nodeType === Node.TEXT_NODE) editText(old, wanted.data);
        return !old.matches?.("[data-drawn], #search");
      },
    },
  });
}

// Replaces only the characters that differ, because replacing the whole text would drop a selection in it.
function editText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let start = 0;
  while (start < shorter && old[start] === text[start]) start++;
  let end = 0;
  while (end < shorter - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

// Runs `change`, and scrolls by as much as that has moved what was being read. A browser's own scroll
// anchoring would follow the topmost row, even when only that row is sorted elsewhere.
export function keepingPlace(change) {
  const inSight = [...document.querySelectorAll("main [id]:not(:has([id]))")].filter(isInSight);
  const tops = new Map(inSight.map((element) => [element, topOf(element)]));
  const inUse = [":hover", ":focus-within"].flatMap((state) => inSight.filter((each) => each.matches(state)));
  const [focused, wasAtTop] = [document.activeElement, scrollY === 0];
  change();
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (wasAtTop) return; // A new problem must come into sight there.
  const shifts = (elements) =>
    elements.filter((each) => each.getClientRects().length).map((each) => topOf(each) - tops.get(each));
  const all = shifts(inSight).sort((a, b) => a - b);
  const shift = shifts(inUse)[0] ?? all[all.length >> 1] ?? 0;
  if (Math.abs(shift) >= 1) scrollBy(0, shift);
}
