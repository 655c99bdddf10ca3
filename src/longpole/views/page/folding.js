// Turns tasks and their edges into the graph's boxes and links, with families folded.

const BOX_HEIGHT = 38;
const MOST_UNFOLDED = 16;

const unfolded = new Set(data.small ? families : []);

function toggleFamily(family) {
  if (!family) return;
  if (!unfolded.delete(family)) unfolded.add(family);
  document.getElementById("graph").dispatchEvent(new Event("refold"));
}

/** What each task is drawn as. An unfolded family shows its members with the least slack, and one box for the rest. */
function shownAs() {
  const shown = new Map([...items.values()].map((item) => [item, item.family ?? item]));
  for (const family of unfolded) {
    const ranked = family.members.toSorted(failedFirst);
    const hidden = data.small || ranked.length <= MOST_UNFOLDED + 1 ? [] : ranked.splice(MOST_UNFOLDED);
    const rest = hidden.length && { ...gather(family.name, hidden), restOf: family };
    for (const task of ranked) shown.set(task, task);
    for (const task of hidden) shown.set(task, rest);
  }
  return shown;
}

function caption(item) {
  if (item.members) {
    const count = item.restOf
      ? `${item.members.length.toLocaleString("en")} more`
      : counted(item.members.length, "task");
    const failed = item.failed.length && `${item.failed.length.toLocaleString("en")} failed`;
    return [count, failed || (item.seconds && duration(item.seconds))].filter(Boolean).join(" · ");
  }
  const state = ORDINARY_STATES.includes(item.state) ? "" : item.state;
  return [state, duration(item.seconds), item.branch && `→ ${item.branch}`].filter(Boolean).join(" ");
}

/** The boxes by item, and the links between them. */
function foldGraph(widestText) {
  const boxes = new Map();
  const boxOf = new Map();
  for (const [task, item] of shownAs()) {
    if (!boxes.has(item)) {
      const lines =
        item.name === undefined ? [] : [label(item), caption(item)].map((line) => shorten(line, widestText));
      const width = lines.length
        ? Math.ceil(largest([52, ...lines.map(textWidth)])) + (item.decider ? 32 : 16)
        : 0;
      boxes.set(item, {
        item,
        lines,
        width,
        height: lines.length ? BOX_HEIGHT + (item.members ? 4 : 0) : 8,
        into: new Map(),
        out: new Map(),
      });
    }
    boxOf.set(task, boxes.get(item));
  }
  const connect = (from, to, { branch, onlyOrders, critical }) => {
    if (from === to) return;
    const link = to.into.get(from) ?? { from, to, onlyOrders: true };
    link.branch ||= branch;
    link.onlyOrders &&= onlyOrders;
    link.critical ||= critical;
    to.into.set(from, link);
    from.out.set(to, link);
  };
  for (const [task, box] of boxOf) for (const edge of task.edges) connect(boxOf.get(edge.source), box, edge);
  // Once families are folded, most junctions join too few boxes to be worth a dot.
  for (const junction of data.junctions) {
    const box = boxes.get(junction);
    if (box.into.size > 1 && box.out.size > 1) continue;
    for (const before of box.into.values()) {
      for (const after of box.out.values()) {
        const onlyOrders = before.onlyOrders || after.onlyOrders;
        connect(before.from, after.to, {
          branch: before.branch || after.branch,
          onlyOrders,
          critical: before.critical && after.critical,
        });
      }
      before.from.out.delete(box);
    }
    for (const after of box.out.keys()) after.into.delete(box);
    boxes.delete(junction);
  }
  const links = [...boxes.values()].flatMap((box) => [...box.into.values()]);
  for (const link of links.filter((link) => link.branch)) {
    link.text = shorten(link.branch, 80);
    link.to.labelWidth = Math.max(link.to.labelWidth ?? 0, textWidth(link.text));
  }
  return { boxes: [...boxes.values()], links, boxOf };
}
