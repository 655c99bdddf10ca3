// The timeline. Bars of one tone are one path, so that its cost does not depend on the number of elements.

const AXIS_HEIGHT = 20;
const HEADING_HEIGHT = 22;
const GUTTER = 26;
const DEEPEST_ZOOM = 128;

/** One schedule: its bars by lane, each lane in order of time. */
function track(name, field) {
  const lanes = [];
  for (const task of data.tasks) {
    for (const [index, { start, end, lanes: taken }] of (task[field] ?? []).entries()) {
      const retried = index < task[field].length - 1;
      for (const lane of taken) (lanes[lane] ??= []).push({ task, start, end, lane, index, retried });
    }
  }
  for (const bars of lanes) bars?.sort((one, other) => one.start - other.start || one.end - other.end);
  return { name, field, lanes, end: largest(lanes.flat().map((bar) => bar.end)) };
}

function startTimeline(section) {
  const chart = section.querySelector(".chart");
  const [zoomOut, zoomIn] = section.querySelectorAll("button");
  const both = isReport
    ? [track("Actual", "attempts"), track("Predicted", "predicted")]
    : [track("Predicted", "attempts")];
  const tracks = both.filter(({ lanes }) => lanes.length);
  if (!tracks.length) {
    chart.append(html("p", { class: "muted" }, isReport ? "No task ran." : "No task has to run."));
    section.querySelector(".tools").hidden = true;
    return;
  }
  const laneCount = tracks.reduce((sum, { lanes }) => sum + lanes.length, 0);
  const pitch = clamp(Math.floor(380 / laneCount), 4, 28);
  const barHeight = pitch - (pitch > 12 ? 3 : 1);
  let height = AXIS_HEIGHT;
  for (const shown of tracks) {
    shown.top = height + HEADING_HEIGHT;
    height = shown.top + shown.lanes.length * pitch + 2;
  }
  const end = largest(tracks.map((shown) => shown.end)) || 1;
  const canvas = html("div", {
    class: "canvas",
    tabindex: 0,
    role: "group",
    "aria-label": "Timeline. Arrow keys select a task, and Enter goes to its panel.",
  });
  const marks = svg("g", { class: "marks" });
  let zoom = 1;
  let scale;
  let current; // The bar that the arrow keys reached last.

  const top = (shown, bar) => shown.top + bar.lane * pitch;
  const length = (bar) => (bar.end - bar.start) * scale;

  function outline(shown, bar) {
    // Neighbours are set apart by a gap, where there is room for one.
    const width = Math.max(length(bar) - Math.min(length(bar) / 5, 1), 0.75).toFixed(2);
    return `M${(bar.start * scale).toFixed(2)},${top(shown, bar)}h${width}v${barHeight}h-${width}z`;
  }

  function drawTrack(shown) {
    const bars = shown.lanes.flat();
    const faded = shown.field === "predicted" ? "predicted" : "";
    const toneOf = ({ task, retried }) =>
      faded ? (task.expectedCritical ? "critical" : "plain") : retried ? "failed" : tone(task);
    const paths = TONES.toReversed().map((name) => {
      const d = bars
        .filter((bar) => toneOf(bar) === name)
        .map((bar) => outline(shown, bar))
        .join("");
      return d && svg("path", { class: `bars ${name} ${faded}`, d });
    });
    const labels = bars
      .filter((bar) => pitch >= 16 && length(bar) >= Math.min(textWidth(label(bar.task)) + 6, 72))
      .map((bar) =>
        svg(
          "text",
          { class: "label", x: bar.start * scale + 4, y: top(shown, bar) + barHeight / 2 + 4 },
          shorten(label(bar.task), length(bar) - 6),
        ),
      );
    const heading = svg(
      "text",
      { class: "heading", x: 5, y: shown.top - 7 },
      `${shown.name} · ${duration(shown.end)}`,
    );
    return svg("g", { "data-track": shown.name }, heading, paths, labels);
  }

  function draw() {
    const width = Math.max(canvas.clientWidth, 100) * zoom;
    scale = (width - 2) / end;
    const ticks = timeTicks(end, width / 80);
    const grid = svg("path", {
      class: "grid",
      d: ticks.map(({ time }) => `M${Math.round(time * scale) + 0.5},4V${height}`).join(""),
    });
    const labels = ticks
      .filter(({ time, text }) => time * scale + 5 + textWidth(text) < width)
      .map(({ time, text }) => svg("text", { class: "muted", x: time * scale + 5, y: 13 }, text));
    canvas.replaceChildren(svg("svg", { width, height }, grid, labels, tracks.map(drawTrack), marks));
    zoomOut.disabled = zoom === 1;
    zoomIn.disabled = zoom === DEEPEST_ZOOM;
    highlight(selection.current);
  }

  function highlight(item) {
    const outlines = (tasks, among) =>
      among
        .flatMap((shown) =>
          shown.lanes
            .flat()
            .filter((bar) => tasks.has(bar.task))
            .map((bar) => outline(shown, bar)),
        )
        .join("");
    const attempts = item?.attempts ?? [];
    const holders = attempts.flatMap(waitsOf).map((wait) => wait.holder);
    const causes = new Set([items.get(item?.need), ...holders]);
    const queue = attempts
      .map(({ queued, start, lanes: [lane] }) => {
        return `M${queued * scale},${top(tracks[0], { lane }) + barHeight / 2}H${start * scale}`;
      })
      .join("");
    marks.replaceChildren(
      svg("path", { class: "cause", d: outlines(causes, tracks.slice(0, 1)) }),
      svg("path", { class: "queue", d: queue }),
      svg("path", { class: "chosen", d: outlines(new Set(item?.members ?? [item]), tracks) }),
    );
    const x = item?.start * scale;
    if (x > canvas.scrollLeft + canvas.clientWidth || x + item?.seconds * scale < canvas.scrollLeft)
      canvas.scrollLeft = x - canvas.clientWidth / 2;
  }

  const distance = (bar, time) => Math.max(bar.start - time, time - bar.end, 0);
  const nearest = (bars, time) =>
    bars?.reduce((one, other) => (distance(other, time) < distance(one, time) ? other : one));

  function barAt(event) {
    const corner = canvas.firstChild.getBoundingClientRect();
    const [time, y] = [(event.clientX - corner.left) / scale, event.clientY - corner.top];
    const shown = tracks.findLast((candidate) => candidate.top <= y);
    const bar = nearest(shown?.lanes[Math.floor((y - shown.top) / pitch)], time);
    return bar && distance(bar, time) * scale <= 3 ? bar : undefined;
  }

  function barTowards(key) {
    const { lanes } = tracks[0];
    const task = selection.current;
    if (!task?.attempts) return lanes[0][0];
    const attempt = task.attempts[current?.task === task ? current.index : 0];
    const taken = attempt.lanes;
    const position = lanes[taken[0]].findIndex((bar) => bar.task === task && bar.start === attempt.start);
    if (key === "ArrowLeft" || key === "ArrowRight")
      return lanes[taken[0]][position + (key === "ArrowLeft" ? -1 : 1)];
    return nearest(
      lanes[key === "ArrowUp" ? taken[0] - 1 : taken.at(-1) + 1],
      (attempt.start + attempt.end) / 2,
    );
  }

  function zoomBy(factor) {
    const middle = selection.current?.start ?? (canvas.scrollLeft + canvas.clientWidth / 2) / scale;
    zoom *= factor;
    draw();
    canvas.scrollLeft = middle * scale - canvas.clientWidth / 2;
  }

  const every = Math.ceil(13 / pitch);
  const numbers = tracks.flatMap((shown) =>
    shown.lanes.map(
      (_, lane) =>
        lane % every === 0 &&
        svg(
          "text",
          {
            class: "muted",
            x: GUTTER - 7,
            y: top(shown, { lane }) + barHeight / 2 + 4,
            "text-anchor": "end",
          },
          String(lane + 1),
        ),
    ),
  );
  chart.append(svg("svg", { width: GUTTER, height, "aria-hidden": true }, numbers), canvas);
  canvas.addEventListener("pointermove", (event) => {
    const bar = barAt(event);
    canvas.style.cursor = bar ? "pointer" : "";
    const attempt = bar?.task.tries > 1 ? `, attempt ${bar.index + 1}` : "";
    showTip(
      bar && `${title(bar.task)}${attempt}\n${duration(bar.end - bar.start)}, from ${duration(bar.start)}`,
      event.clientX,
      event.clientY,
    );
  });
  canvas.addEventListener("pointerleave", () => showTip());
  canvas.addEventListener("click", (event) => select(barAt(event)?.task ?? null));
  canvas.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && !event.key.startsWith("Arrow")) return;
    event.preventDefault();
    if (event.key === "Enter") return select(selection.current, { open: true });
    const next = barTowards(event.key);
    if (next) select((current = next).task);
  });
  zoomIn.addEventListener("click", () => zoomBy(2));
  zoomOut.addEventListener("click", () => zoomBy(0.5));
  selection.listeners.push(highlight);
  drawToFit(canvas, draw);
}
