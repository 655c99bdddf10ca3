// The data, the selection, and helpers that every part of the page uses. The scripts share one scope.
// Users' text only ever enters the page as text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const isReport = data.kind === "report";
// Tasks and junctions by id. A junction stands where many tasks wait for many, and has no name.
const items = new Map([...data.tasks, ...data.junctions].map((item) => [item.id, item]));
for (const item of items.values()) item.later = [];
for (const task of data.tasks.filter((task) => task.attempts)) {
  task.start = task.attempts[0].start;
  task.seconds = task.attempts.reduce((sum, { start, end }) => sum + end - start, 0);
  task.tries = task.attempts.length;
}
for (const item of items.values()) {
  item.edges = (item.edges ?? []).map((edge) => {
    const [id, branch, onlyOrders, critical] = Array.isArray(edge) ? edge : [edge];
    items.get(id).later.push(item);
    return { source: items.get(id), branch, onlyOrders, critical };
  });
}
const families = data.families.map(([name, ids]) => {
  const family = gather(
    name,
    ids.map((id) => items.get(id)),
  );
  for (const task of family.members) task.family = family;
  return family;
});

/** Several tasks, summed up in the fields that one has. */
function gather(name, members) {
  const fold = (field, combine) => {
    const values = members.map((task) => task[field]).filter((value) => value !== undefined);
    return values.length ? values.reduce((one, other) => combine(one, other)) : undefined;
  };
  const add = (one, other) => one + other;
  const counts = new Map();
  for (const task of members) counts.set(task.state, (counts.get(task.state) ?? 0) + 1);
  const mixed = [...counts].map(([state, count]) => `${count.toLocaleString("en")} ${state}`).join(", ");
  return {
    name,
    members,
    state: counts.size === 1 ? members[0].state : mixed,
    critical: members.some((task) => task.critical),
    start: fold("start", Math.min),
    seconds: fold("seconds", add),
    expected: fold("expected", add),
    slack: fold("slack", Math.min),
    tries: fold("tries", Math.max),
    cpu: fold("cpu", add),
    memory: fold("memory", Math.max),
    failed: members.filter((task) => task.state === "failed"),
  };
}

const ORDINARY_STATES = ["succeeded", "runs", "group"];
const TONES = ["failed", "critical", "unfinished", "plain", "cached", "skipped"];

/** The style of a task, or the most pressing of a family's. */
function tone(item) {
  if (item.members) return TONES.find((name) => item.members.some((task) => tone(task) === name));
  if (["failed", "cached", "skipped"].includes(item.state)) return item.state;
  if (item.critical) return "critical";
  return ORDINARY_STATES.includes(item.state) ? "plain" : "unfinished";
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const taskLink = (task) =>
  html("button", { type: "button", class: "task", "data-task": task.id }, title(task));
/** A task's name, and the arguments of a Python call. */
const title = (item, name = item.name) => (item.arguments ? `${name} [${item.arguments}]` : name);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const largest = (values) => values.reduce((one, other) => Math.max(one, other), 0);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const isFailed = (task) => task.state === "failed";
const failedFirst = (one, other) => isFailed(other) - isFailed(one) || bySlack(one, other);
const bySlack = (one, other) => (one.slack ?? Infinity) - (other.slack ?? Infinity) || one.id - other.id;

/** As the command line writes durations. */
function duration(seconds) {
  if (seconds === undefined) return "";
  if (seconds < 1e-6) return "0s";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds >= 0.01 ? 3 : 2))}ms`;
  if (seconds < 59.95) return `${Number(seconds.toFixed(1))}s`;
  const [count, large, small] =
    seconds < 3599.5 ? [Math.round(seconds), "m", "s"] : [Math.round(seconds / 60), "h", "m"];
  const rest = count % 60 ? String(count % 60).padStart(2, "0") + small : "";
  return Math.floor(count / 60) + large + rest;
}

/** As the command line writes sizes. */
function size(bytes) {
  if (bytes === undefined) return "";
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);
  return Number((bytes / 1024 ** power).toFixed(1)) + ["B", "KiB", "MiB", "GiB", "TiB"][power];
}

/** Round times from zero to `end`, no more than about `most` of them, each with its label. */
function timeTicks(end, most) {
  const steps = [
    0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800,
  ];
  const step = steps.find((size) => end / size <= most) ?? 3600 * Math.ceil(end / most / 3600);
  // `duration` rounds, and would give neighbouring ticks the same label.
  const exact = (time) => step < (time < 1 ? 0 : time < 60 ? 0.1 : time < 3600 ? 1 : 60);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step).map((time) => ({
    time,
    text: exact(time) ? `${Number(time.toFixed(3))}s` : duration(time),
  }));
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `500 12px ${getComputedStyle(document.body).fontFamily}`;
const graphemes = new Intl.Segmenter();
const textWidth = (text) => ruler.measureText(text).width;

/** The text, cut in the middle to fit, since long names often differ only at their ends. */
function shorten(text, width) {
  if (textWidth(text) <= width) return text;
  const letters = Array.from(graphemes.segment(text), ({ segment }) => segment);
  let fitted = text;
  for (let keep = Math.min(letters.length, width >> 2); keep > 0 && textWidth(fitted) > width; keep--) {
    const tail = Math.ceil(keep / 3);
    fitted = `${letters.slice(0, keep - tail).join("")}…${letters.slice(-tail).join("")}`;
  }
  return fitted;
}

// Names in packages start with folders, and some workflow systems put a long dotted path in front of every name.
// A label has as little of that as tells the task from all others.
const root = data.tasks[0]?.name.match(/^[^.@]+\./)?.[0];
const isDotted = root && !data.small && data.tasks.every((task) => task.name.startsWith(root));

function endings({ name, folder, members }) {
  folder ??= members?.[0].folder;
  const cuts =
    folder && name.startsWith(folder)
      ? folder.matchAll(/\//g)
      : isDotted
        ? name.split("@")[0].matchAll(/\.(?=.)/g)
        : [];
  return [...[...cuts].reverse().map((cut) => name.slice(cut.index + 1)), name];
}
const endingCounts = new Map();
for (const ending of [...data.tasks, ...families].flatMap(endings))
  endingCounts.set(ending, (endingCounts.get(ending) ?? 0) + 1);
const label = (item) =>
  title(
    item,
    endings(item).find((end) => endingCounts.get(end) === 1),
  );

/** A failure's output opens at its end, where the error is. */
function showEnds(element) {
  for (const output of element.querySelectorAll("pre")) output.scrollTop = output.scrollHeight;
}

const selection = { current: null, listeners: [] };

/** Selects a task, a family, or nothing. With `open`, the focus moves to the panel. */
function select(item, { open = false } = {}) {
  selection.current = item;
  for (const listener of selection.listeners) listener(item, open);
}

function showTip(text, x, y) {
  const tip = document.getElementById("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  tip.style.left = `${clamp(x + 12, 0, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.max(y - tip.offsetHeight - 10, 0)}px`;
}

/** Draws now, and again whenever the element's width changes. */
function drawToFit(element, draw) {
  let width = element.clientWidth;
  draw();
  new ResizeObserver(() => {
    if (width === element.clientWidth) return;
    width = element.clientWidth;
    requestAnimationFrame(draw);
  }).observe(element);
}
