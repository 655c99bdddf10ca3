// The task table. Only the first rows are in the page, and more come on request.

const ROWS_AT_ONCE = 50;

for (const conflict of data.conflicts) {
  for (const id of conflict.tasks) (items.get(id).conflicts ??= []).push(conflict);
}

/** Why a task ran, was reused, was skipped or failed, and what it chose or clashes with. */
function note(item) {
  if (item.members) return "";
  const clashes = new Set(item.conflicts?.map((conflict) => `conflict on ${conflict.path}`));
  const choice = item.branch && `${isReport ? "chose" : "assumed to choose"} ${item.branch}`;
  return [
    item.error,
    item.error && item.reason ? `why it ran: ${item.reason}` : item.reason,
    choice,
    ...clashes,
  ]
    .filter(Boolean)
    .join("; ");
}

function startTable(section) {
  const [filter, only] = section.querySelectorAll("input, select");
  const [status, more] = section.querySelector(".more").children;
  const body = section.querySelector("tbody");
  const figure = (heading, field, format = duration) =>
    data.tasks.some((task) => task[field] !== undefined) && {
      heading,
      kind: "number",
      value: (item) => item[field],
      show: (item) => (item[field] === undefined ? "" : format(item[field])),
    };
  const columns = [
    { heading: "Task", kind: "name", value: (item) => item.name, show: nameCell },
    { heading: "State", kind: "state", value: (item) => item.state },
    figure("Start", "start"),
    figure(isReport ? "Took" : "Cost", "seconds"),
    isReport && figure("Expected", "expected"),
    figure("Slack", "slack"),
    figure("CPU time", "cpu"),
    figure("Memory", "memory", size),
    isReport && figure("Attempts", "tries", String),
    data.tasks.some((task) => note(task) || task.output) && {
      heading: "Notes",
      kind: "note",
      value: (item) => note(item) || undefined,
      show: noteCell,
    },
  ].filter(Boolean);
  const open = new Set(data.small ? families : []);
  const collator = new Intl.Collator("en", { numeric: true });
  let sorting = { column: columns.find(({ heading }) => heading === "Start") ?? columns[0], sign: 1 };
  let limit = ROWS_AT_ONCE;
  let rows = new Map();

  function nameCell(item) {
    if (!item.members) return taskLink(item);
    const toggle = () => {
      if (!open.delete(item)) open.add(item);
      draw();
      rows.get(item).querySelector("button").focus();
    };
    const button = html(
      "button",
      { type: "button", class: "task", "aria-expanded": open.has(item), onclick: toggle },
      item.name,
    );
    return [button, html("span", { class: "muted" }, ` ${counted(item.members.length, "task")}`)];
  }

  function noteCell(item) {
    return [
      note(item),
      item.output &&
        html(
          "details",
          { ontoggle: (event) => showEnds(event.target) },
          html("summary", {}, "Output"),
          html("pre", {}, item.output),
        ),
    ];
  }

  /** Blanks come last in either direction. */
  function sorted(list) {
    const { column, sign } = sorting;
    const compare = column.kind === "number" ? (one, other) => one - other : collator.compare;
    const keyed = list.map((item) => [column.value(item), item]);
    keyed.sort(([one], [other]) =>
      one === undefined || other === undefined
        ? (one === undefined) - (other === undefined)
        : sign * compare(one, other),
    );
    return keyed.map(([, item]) => item);
  }

  /** The rows to show. A filter looks inside families, and so lists single tasks. A folded family shows its failures. */
  function listed() {
    const text = filter.value.trim().toLowerCase();
    if (text || only.value) {
      const kind = (task) =>
        !only.value || (only.value === "critical path" ? task.critical : task.state === only.value);
      const words = (task) => `${title(task)}\n${task.family?.name ?? ""}\n${note(task)}`.toLowerCase();
      return sorted(data.tasks.filter((task) => kind(task) && words(task).includes(text)));
    }
    const outer = sorted([...new Set(data.tasks.map((task) => task.family ?? task))]);
    return outer.flatMap((item) => [item, ...sorted((open.has(item) ? item.members : item.failed) ?? [])]);
  }

  function draw() {
    const list = listed();
    rows = new Map();
    for (const item of list.slice(0, limit)) {
      const style = [tone(item), item.critical && "on-path", rows.has(item.family) && "member"]
        .filter(Boolean)
        .join(" ");
      const cells = columns.map(({ heading, kind, value, show }) =>
        html("td", { class: kind, "data-heading": heading }, show ? show(item) : String(value(item) ?? "")),
      );
      rows.set(item, html("tr", { class: style }, cells));
    }
    body.replaceChildren(...rows.values());
    for (const column of columns) column.header.removeAttribute("aria-sort");
    sorting.column.header.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
    more.hidden = list.length <= limit;
    status.textContent = more.hidden
      ? list.length
        ? ""
        : "No task matches."
      : `${limit.toLocaleString("en")} of ${counted(list.length, "row")}`;
    highlight(selection.current);
  }

  function highlight(chosen) {
    for (const [item, row] of rows) row.classList.toggle("chosen", item === chosen);
  }

  for (const column of columns) {
    const sort = () => {
      sorting = { column, sign: sorting.column === column ? -sorting.sign : 1 };
      draw();
    };
    column.header = html(
      "th",
      { class: column.kind, scope: "col" },
      html("button", { type: "button", class: "bare", onclick: sort }, column.heading),
    );
  }
  section.querySelector("thead").append(
    html(
      "tr",
      {},
      columns.map((column) => column.header),
    ),
  );
  const kinds = ["critical path", ...new Set(data.tasks.map((task) => task.state))];
  only.append(html("option", { value: "" }, "all tasks"), ...kinds.map((kind) => html("option", {}, kind)));
  for (const control of [filter, only]) {
    control.addEventListener("input", () => {
      limit = ROWS_AT_ONCE;
      draw();
    });
  }
  more.addEventListener("click", () => {
    limit *= 4;
    draw();
  });
  selection.listeners.push(highlight);
  draw();
}
