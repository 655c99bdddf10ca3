// The panel that says what the selected task waited for.

const MOST_LISTED = 12;

/** The tasks next to one, looking through junctions. */
function neighbours(task, next) {
  const found = new Set(next(task));
  for (const item of found) if (item.name === undefined) for (const beyond of next(item)) found.add(beyond);
  return [...found].filter((item) => item.name !== undefined);
}

function taskList(heading, tasks) {
  if (!tasks.length) return null;
  const shown = tasks
    .toSorted(failedFirst)
    .slice(0, MOST_LISTED)
    .map((task) => html("li", {}, taskLink(task)));
  const rest = tasks.length - shown.length;
  return html(
    "div",
    {},
    html("h3", {}, heading),
    html("ul", {}, shown, rest && html("li", { class: "muted" }, `and ${rest.toLocaleString("en")} more`)),
  );
}

function describeWait({ resource, seconds, holder }) {
  if (resource === NO_CAUSE) return [`${duration(seconds)} more, with room to spare.`];
  const slot = data.countsByUse ? "room on the CPUs" : "a free slot";
  const named = `the ${data.rates.includes(resource) ? "rate" : "resource"} ${resource}`;
  const scarce = resource === "cpu" ? slot : resource === "memory" ? "memory" : named;
  const until = holder ? [", until ", taskLink(holder), isReport ? " ended" : " ends"] : [];
  return [`${scarce}, for ${duration(seconds)}`, until, "."];
}

/** What came before the first attempt, a line for each wait. */
function waitStory(task) {
  const [need, first] = [items.get(task.need), task.attempts[0]];
  const story = need
    ? [
        [
          taskLink(need),
          `, the last of its needs, which ${isReport ? "ended" : "ends"} at ${duration(task.ready)}.`,
        ],
      ]
    : [];
  const delay = first.cause ? [[`${first.cause}, until ${duration(first.queued)}.`]] : [];
  for (const [what, ...rest] of [...delay, ...waitsOf(first).map(describeWait)])
    story.push([story.length ? `Then ${what}` : what[0].toUpperCase() + what.slice(1), rest]);
  return story.length ? story : [`Nothing: it ${isReport ? "started" : "starts"} at once.`];
}

/** A line for each attempt of a task that had several, with the waits between them. */
function attemptStory(task) {
  return task.attempts.slice(-MOST_LISTED).map((attempt) => {
    const index = task.attempts.indexOf(attempt);
    const delay = index && attempt.queued - task.attempts[index - 1].end;
    const waits = index ? waitsOf(attempt).map((wait) => [" Before it, ", describeWait(wait)]) : [];
    return [
      `Attempt ${index + 1}: ${duration(attempt.end - attempt.start)} from ${duration(attempt.start)}`,
      delay >= NOTABLE_DELAY && `, after a delay of ${duration(delay)}`,
      attempt.error && `; ${attempt.error}`,
      ".",
      waits,
    ];
  });
}

function facts(item) {
  const lines = [item.description];
  if (item.seconds !== undefined) {
    const expected = item.expected === undefined ? "" : ` (expected ${duration(item.expected)})`;
    const verb =
      item.state === "running"
        ? "Has run for"
        : isReport
          ? "Took"
          : item.guessed
            ? "Guessed to take"
            : "Takes";
    lines.push(
      `${verb} ${duration(item.seconds)}${item.members || item.tries > 1 ? " in all" : ""}${expected}, from ${duration(item.start)}.`,
    );
    lines.push(
      item.critical
        ? "On the critical path."
        : `Slack: ${item.members ? "at least " : ""}${duration(item.slack)}.`,
    );
  }
  const used = [
    item.cpu !== undefined && `${duration(item.cpu)} of CPU time`,
    item.memory && `${size(item.memory)} of memory`,
  ];
  if (used.some(Boolean)) lines.push(`Used ${used.filter(Boolean).join(" and ")}.`);
  lines.push(item.resources && `Resources: ${item.resources}.`, note(item));
  return lines.filter(Boolean).map((line) => html("p", {}, line));
}

function startDetails(panel) {
  let opener; // Where the focus was before it came to the panel.

  /** The graph and the table redraw their elements, so the opener may have a successor. */
  function returnFocus() {
    const same = (element) =>
      ["aria-label", "data-task"].every((name) => element.getAttribute(name) === opener.getAttribute(name));
    (opener?.isConnected
      ? opener
      : opener && [...document.querySelectorAll("main :is(.node, [data-task])")].find(same)
    )?.focus();
  }

  function draw(item, open) {
    const hadFocus = panel.contains(document.activeElement);
    if (!hadFocus) opener = document.activeElement;
    panel.hidden = !item;
    if (!item) {
      if (hadFocus) returnFocus();
      return;
    }
    const family = item.members ? item : item.family;
    const button = (label, onclick) => html("button", { type: "button", onclick }, label);
    const tools = html(
      "div",
      { class: "tools" },
      family &&
        button(unfolded.has(family) ? "Fold in graph" : "Unfold in graph", () => toggleFamily(family)),
      button("Close", () => select(null)),
    );
    const column = (heading, lines) => lines.length && html("div", {}, html("h3", {}, heading), lines);
    const clashes = item.conflicts?.flatMap((conflict) => conflict.tasks.map((id) => items.get(id))) ?? [];
    const lists = item.members
      ? [taskList("Members, failures and least slack first", item.members)]
      : [
          item.attempts &&
            column(
              isReport ? "Waited for" : "Waits for",
              waitStory(item).map((line) => html("p", { class: "wait" }, line)),
            ),
          item.tries > 1 &&
            column(
              "Attempts",
              attemptStory(item).map((line) => html("p", { class: "attempt" }, line)),
            ),
          taskList(
            "Skipped because of it",
            data.tasks.filter((task) => task.cause === item.id),
          ),
          taskList(
            "Comes after",
            neighbours(item, (task) => task.edges.map((edge) => edge.source)),
          ),
          taskList(
            "Comes before",
            neighbours(item, (task) => task.later),
          ),
          taskList(
            "Conflicts with",
            [...new Set(clashes)].filter((task) => task !== item),
          ),
        ];
    const count = item.members && `${counted(item.members.length, "task")}: `;
    panel.replaceChildren();
    fill(panel, {}, [
      html(
        "div",
        { class: "bar" },
        html("h2", {}, title(item)),
        html("span", { class: "muted" }, count, item.state),
        tools,
      ),
      html("div", { class: "columns" }, column(item.members ? "Family" : "Task", facts(item)), lists),
      item.output && html("pre", { tabindex: 0 }, item.output),
    ]);
    showEnds(panel);
    if (hadFocus || open) panel.focus({ preventScroll: true });
  }

  selection.listeners.push(draw);
  document.getElementById("graph").addEventListener("refold", () => draw(selection.current));
}
