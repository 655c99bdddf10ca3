// The graph: a box for each task or folded family.

// The widest text in a box and the gap between columns, roomiest first. The first that fits is used.
const SPACINGS = [
  [220, 60],
  [170, 36],
  [112, 24],
];
const SMALLEST_FIT = 0.7;
const GRAPH_MARGIN = 8;

function linkTone(link) {
  if (link.critical) return "critical";
  if (link.onlyOrders) return "after";
  return [link.from, link.to].some((box) => box.lines.length && tone(box.item) === "skipped")
    ? "skipped"
    : "plain";
}

function drawLink(link) {
  const [first, ...rest] = link.route;
  let [x, y] = [first.x + (first.lines.length ? first.width : first.width / 2), first.y];
  let path = `M${x},${y}`;
  for (const box of rest) {
    const straight = box === link.to && link.text ? textWidth(link.text) + 6 : 6;
    const middle = (x + box.x - straight) / 2;
    path += `C${middle},${y} ${middle},${box.y} ${box.x - straight},${box.y}`;
    [x, y] = [box.x + (box.lines?.length ? 0 : box.lines ? box.width / 2 : box.width), box.y];
    path += `H${x}`;
  }
  const arrow = link.to.lines.length ? `url(#arrow-${link.critical ? "critical" : "plain"})` : undefined;
  const end = first === link.to ? "marker-start" : "marker-end";
  return (link.element = svg("path", { class: `edge ${linkTone(link)}`, d: path, [end]: arrow }));
}

function drawConflicts(boxOf) {
  const paths = new Set();
  for (const conflict of data.conflicts) {
    const [one, other] = conflict.tasks.map((id) => boxOf.get(items.get(id))).sort((a, b) => a.y - b.y);
    const [x1, x2] = [one, other].map((box) => box.x + box.width / 2);
    const [y1, y2] = [one.y + BOX_HEIGHT / 2, other.y - BOX_HEIGHT / 2];
    if (one.column === other.column) {
      const x = one.x + one.width;
      paths.add(`M${x},${one.y + 9}C${x + 26},${one.y + 9} ${x + 26},${other.y - 9} ${x},${other.y - 9}`);
    } else paths.add(`M${x1},${y1}C${x1},${y1 + 24} ${x2},${y2 - 24} ${x2},${y2}`);
  }
  return [...paths].map((d) => svg("path", { class: "edge conflict", d }));
}

function drawBox(box) {
  const { item, width, lines } = box;
  if (!lines.length) return svg("circle", { class: "junction", cx: box.x + width / 2, cy: box.y, r: 3.5 });
  const half = BOX_HEIGHT / 2;
  const card = (shift) =>
    svg("rect", { class: "box", x: 0, y: shift - half, width, height: BOX_HEIGHT, rx: 7 });
  const shape = item.decider
    ? svg("path", { class: "box", d: `M0,0L11,${-half}H${width - 11}L${width},0L${width - 11},${half}H11Z` })
    : [item.members && card(4), card(0)];
  const choose = () => select(item.restOf ?? item, { open: true });
  return (box.element = svg(
    "g",
    {
      class: `node ${tone(item)}`,
      transform: `translate(${box.x},${box.y})`,
      role: "button",
      tabindex: -1,
      "aria-label": `${title(item)}, ${caption(item)}`,
      onclick: choose,
      onkeydown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose()),
      ondblclick: () => toggleFamily(item.restOf ?? (item.members ? item : item.family)),
    },
    svg("title", {}, title(item)),
    shape,
    svg("text", { class: "name", x: width / 2, y: lines[1] ? -2 : 4, "text-anchor": "middle" }, lines[0]),
    svg("text", { class: "muted", x: width / 2, y: 12, "text-anchor": "middle" }, lines[1]),
  ));
}

/** The nearest box in the direction of an arrow key. */
function boxTowards(boxes, start, key) {
  const [dx, dy] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [
    0, 0,
  ];
  const ahead = boxes.filter((box) =>
    dx ? (box.column - start.column) * dx > 0 : box.column === start.column && (box.y - start.y) * dy > 0,
  );
  const distance = (box) => Math.abs(box.column - start.column) * 1e6 + Math.abs(box.y - start.y);
  return ahead.sort((one, other) => distance(one) - distance(other))[0];
}

function startGraph(section) {
  const canvas = section.querySelector(".canvas");
  const [foldButton, fitButton] = section.querySelectorAll("button");
  let graph, extent, nodes;
  let fitted = true;

  function draw() {
    for (const [widestText, gap] of SPACINGS) {
      graph = foldGraph(widestText);
      extent = layOut(graph.boxes, graph.links, gap);
      extent.width += 2 * GRAPH_MARGIN + (data.conflicts.length ? 20 : 0);
      extent.height += 2 * GRAPH_MARGIN;
      if (!fitted || extent.width <= canvas.clientWidth) break;
    }
    const arrow = (name) =>
      svg(
        "marker",
        {
          id: `arrow-${name}`,
          class: name,
          viewBox: "0 0 8 8",
          refX: 7,
          refY: 4,
          markerWidth: 8,
          markerHeight: 8,
          markerUnits: "userSpaceOnUse",
          orient: "auto-start-reverse",
        },
        svg("path", { d: "M0,0.5L8,4L0,7.5Z" }),
      );
    const labels = graph.links
      .filter((link) => link.text)
      .map(({ to, text }) =>
        svg("text", { class: "muted branch", x: to.x - 10, y: to.y - 5, "text-anchor": "end" }, text),
      );
    const links = graph.links.toSorted((one, other) => Boolean(one.critical) - Boolean(other.critical));
    const viewBox = `${-GRAPH_MARGIN} ${-GRAPH_MARGIN} ${extent.width} ${extent.height}`;
    canvas.replaceChildren(
      svg(
        "svg",
        { viewBox, role: "group", "aria-label": "Graph. Arrow keys move, Enter selects." },
        arrow("plain"),
        arrow("critical"),
        links.map(drawLink),
        drawConflicts(graph.boxOf),
        labels,
        graph.boxes.map(drawBox),
      ),
    );
    nodes = graph.boxes.filter((box) => box.element);
    nodes.reduce((one, other) => (other.column < one.column ? other : one)).element.tabIndex = 0;
    foldButton.hidden = !families.length;
    foldButton.textContent = unfolded.size ? "Fold families" : "Unfold families";
    drawLegend();
    resize();
    reveal(nodes.filter((box) => box.item.critical).sort((one, other) => one.column - other.column)[0]);
    highlight(selection.current);
  }

  function drawLegend() {
    const present = new Set([
      ...nodes.map((box) => tone(box.item)),
      ...graph.links.map(linkTone),
      data.conflicts.length && "conflict",
    ]);
    const meanings = {
      critical: "critical path",
      failed: "failed",
      cached: "cached",
      skipped: "skipped",
      after: "order only",
      conflict: "conflict",
    };
    const entries = Object.entries(meanings).filter(([name]) => present.has(name));
    const swatch = (name) =>
      html("i", { class: ["after", "conflict"].includes(name) ? `line ${name}` : name });
    section
      .querySelector(".legend")
      .replaceChildren(...entries.map(([name, meaning]) => html("li", {}, swatch(name), meaning)));
  }

  function resize() {
    const room = canvas.clientWidth / extent.width;
    const scale = fitted ? clamp(room, SMALLEST_FIT, 1) : 1;
    fill(
      canvas.firstChild,
      { width: Math.floor(extent.width * scale), height: Math.ceil(extent.height * scale) },
      [],
    );
    fitButton.hidden = fitted && room >= 1 && !nodes.some((box) => box.lines[0] !== label(box.item));
    fitButton.textContent = fitted ? "Full size" : "Fit";
  }

  /** Scrolls the graph, and not the page, until a box is in view. */
  function reveal(box) {
    if (!box) return;
    const [inner, outer] = [box.element, canvas].map((element) => element.getBoundingClientRect());
    if (inner.left < outer.left || inner.right > outer.right)
      canvas.scrollLeft += inner.left - outer.left - outer.width / 2;
    if (inner.top < outer.top || inner.bottom > outer.bottom)
      canvas.scrollTop += inner.top - outer.top - outer.height / 2;
  }

  function highlight(item) {
    const chosen = new Set((item?.members ?? (item ? [item] : [])).map((task) => graph.boxOf.get(task)));
    const near = new Set(chosen);
    reveal([...chosen][0]);
    // A junction passes the highlight on to what lies behind it.
    const leadsToChosen = new Set(chosen);
    for (const box of leadsToChosen) {
      for (const from of box.into.keys()) (from.element ? near : leadsToChosen).add(from);
    }
    for (const link of graph.links) link.element.classList.toggle("near", leadsToChosen.has(link.to));
    for (const box of nodes) {
      box.element.classList.toggle("chosen", chosen.has(box));
      box.element.classList.toggle("near", near.has(box));
    }
  }

  canvas.addEventListener("keydown", (event) => {
    const current = nodes.find((box) => box.element === event.target);
    const next = current && boxTowards(nodes, current, event.key);
    if (!next) return;
    event.preventDefault();
    for (const box of nodes) box.element.tabIndex = box === next ? 0 : -1;
    next.element.focus();
  });
  foldButton.addEventListener("click", () => {
    if (unfolded.size) unfolded.clear();
    else for (const family of families) unfolded.add(family);
    section.dispatchEvent(new Event("refold"));
  });
  fitButton.addEventListener("click", () => {
    fitted = !fitted;
    draw();
  });
  section.addEventListener("refold", draw);
  selection.listeners.push(highlight);
  draw();
  drawToFit(canvas, resize);
}
