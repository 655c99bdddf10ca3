// Works out what an attempt queued for, from what the other attempts held meanwhile.

// A shorter delay than this is the ordinary cost of starting a task.
const NOTABLE_DELAY = 0.05;
const NO_CAUSE = Symbol("nothing was scarce");

const heldBy = (attempt) => attempt.held ?? { cpu: 1 };

let changes;
/** Every start and end of an attempt, in order of time. Ends come first. */
function usageChanges() {
  changes ??= data.tasks
    .flatMap((task) => (task.attempts ?? []).map((attempt) => ({ task, attempt })))
    .filter(({ attempt }) => attempt.end > attempt.start)
    .flatMap(({ task, attempt }) => [
      { time: attempt.start, sign: 1, task, held: heldBy(attempt) },
      { time: attempt.end, sign: -1, task, held: heldBy(attempt) },
    ])
    .sort((one, other) => one.time - other.time || one.sign - other.sign);
  return changes;
}

/** What keeps an attempt from starting. A named resource comes before a slot, since more jobs would not help. */
function scarceResource(asked, inUse) {
  const isShort = (name) => (inUse.get(name) ?? 0) + asked[name] > data.capacities[name] + 1e-9;
  const names = Object.keys(asked);
  return (
    names.find((name) => name !== "cpu" && isShort(name)) ??
    (isShort("cpu") ? "cpu" : undefined) ??
    names.find((name) => data.rates.includes(name)) ??
    // With no -j the room depends on the load of the moment, which is not recorded.
    (data.countsByUse && inUse.get("cpu") > 1e-9 ? "cpu" : NO_CAUSE)
  );
}

/** How long the attempt queued for each resource, and which task gave it back. In order of ending. */
function waitsOf(attempt) {
  const asked = heldBy(attempt);
  const inUse = new Map();
  const waits = new Map();
  let [time, cause] = [attempt.queued, NO_CAUSE];
  const advance = (until) => {
    const scarce = scarceResource(asked, inUse);
    // Between one task's end and the next one's start, nothing seems scarce for a moment.
    if (scarce !== NO_CAUSE || until - time >= NOTABLE_DELAY) cause = scarce;
    const wait = waits.get(cause) ?? { resource: cause, seconds: 0 };
    wait.seconds += until - time;
    time = wait.until = until;
    waits.set(cause, wait);
  };
  for (const change of usageChanges()) {
    if (change.time > attempt.start) break;
    if (change.time > time) advance(change.time);
    const wait = waits.get(cause);
    if (wait && change.sign < 0 && change.held[cause] && !data.rates.includes(cause))
      wait.holder = change.task;
    for (const [name, amount] of Object.entries(change.held))
      inUse.set(name, (inUse.get(name) ?? 0) + change.sign * amount);
  }
  if (attempt.start > time) advance(attempt.start);
  return [...waits.values()]
    .filter((wait) => wait.holder || wait.seconds >= NOTABLE_DELAY)
    .sort((one, other) => one.until - other.until);
}
