// Draws the charts of the fleet and of the spend over time.

const settings = document.getElementById("charts").dataset;
const HEIGHT = 190;
const STACK = ["other", "idle", "booting", "busy"];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const belowOne = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 4 });
const steps = uPlot.paths.stepped({ align: 1 });
let trend = { times: [] };

// Returns a function that looks the colour up, so that each redraw follows dark mode.
const colour = (name, alpha = "") => () =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + alpha;

const inZone = (seconds) => uPlot.tzDate(new Date(seconds * 1000), settings.timezone);
const dateAndTime = uPlot.fmtDate("{YYYY}-{MM}-{DD} {HH}:{mm}:{ss}");

// Writes an amount as `money` in model/wording.py does.
function money(amount) {
  const figure = amount >= 1 ? cents.format(amount) : belowOne.format(amount.toPrecision(3));
  return `${figure} ${settings.currency}`;
}

// The legend shows the column's own value, not its height in the stack. With no cursor it shows the latest.
const legend = (column, format) => (_chart, _height, _series, index) => {
  const found = trend[column]?.[index ?? trend.times.length - 1];
  return found == null ? "-" : format(found);
};

function series(column, label, { format = exact.format, ...more }) {
  return { label, value: legend(column, format), paths: steps, points: { show: false }, width: 1.5, ...more };
}

function draw(id, lines, valueAxis) {
  const container = document.getElementById(id);
  const ticks = { stroke: colour("line"), width: 1 };
  const axis = { stroke: colour("quiet"), grid: ticks, ticks, font: "11px system-ui, sans-serif" };
  const amounts = { ...axis, ...valueAxis };
  const fromZero = { range: (_chart, _least, most) => [0, 1.1 * (most || 1)] };
  const days = [86400, "{MMM} {D}", null, null, null, null, null, null, 1];
  const clock = (seconds, layout) => [seconds, layout, null, null, "\n{MMM} {D}", null, null, null, 1];
  const chart = new uPlot(
    {
      width: container.clientWidth,
      height: HEIGHT,
      tzDate: inZone,
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: { y: fromZero, right: fromZero },
      axes: [
        { ...axis, size: 44, space: 64, values: [days, clock(60, "{HH}:{mm}"), clock(0.001, "{HH}:{mm}:{ss}")] },
        amounts,
        { ...amounts, scale: "right", side: 1, grid: { show: false } },
      ],
      series: [{ label: "at", value: legend("times", (at) => dateAndTime(inZone(at))), class: "moment" }, ...lines],
    },
    [[], ...lines.map(() => [])],
    container,
  );
  new ResizeObserver(() => chart.setSize({ width: container.clientWidth, height: HEIGHT })).observe(container);
  return chart;
}

const fleet = draw(
  "fleet-chart",
  [
    ...STACK.map((state) => series(state, state, { fill: colour(state), stroke: colour(state), width: 0 })),
    series("waiting", "jobs waiting (right)", { stroke: colour("text"), scale: "right", width: 1 }),
  ],
  {
    size: 46,
    values: (_, splits) => splits.map(compact.format),
    incrs: [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power)),
  },
);
const spend = draw(
  "spend-chart",
  [
    series("price_per_hour", "price per hour", { format: money, stroke: colour("money"), fill: colour("money", "40") }),
    series("spent", "spent this month (right)", { format: money, stroke: colour("text"), scale: "right", paths: undefined }),
  ],
  { size: 72, values: (_, splits) => splits.map((amount) => `${compact.format(amount)} ${settings.currency}`) },
);

function stacked(level) {
  const height = (row) => STACK.slice(level).reduce((sum, state) => sum + trend[state][row], 0);
  return trend.times.map((_, row) => (trend.busy[row] === null ? null : height(row)));
}

// Fetch less often than the page refreshes: samples are rarer than that, and a long period is costly to read.
let asked = { since: "", againMs: 0 };
async function plot() {
  const since = settings.since;
  if (document.hidden || (since === asked.since && performance.now() < asked.againMs)) return;
  asked = { since, againMs: performance.now() + (since.endsWith("d") ? 60000 : 3000) };
  const answer = await fetch(`api/v1/trend?since=${since}`, { signal: AbortSignal.timeout(15000) })
    .then((reply) => (reply.ok ? reply.json() : null))
    .catch(() => null);
  if (since !== settings.since) return;
  document.querySelectorAll(".chart").forEach((chart) => chart.classList.toggle("failed", !answer));
  if (!answer) return;
  trend = answer;
  fleet.setData([trend.times, ...STACK.map((_, level) => stacked(level)), trend.waiting]);
  spend.setData([trend.times, trend.price_per_hour, trend.spent]);
}

document.addEventListener("refreshed", plot);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  [fleet, spend].forEach((chart) => chart.redraw(true, true));
});
plot();
