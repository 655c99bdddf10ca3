// Makespan against workers: simulated, and by Amdahl's law.

/** The chart takes its height from the one `beside` it. */
function startCurve(section, beside) {
  const chart = section.querySelector(".chart");
  const { points, jobs, recommended, floor } = data.curve;
  const highest = largest([...points.flatMap((point) => [point.simulated, point.amdahl]), data.curve.now]);
  if (!floor) {
    chart.append(html("p", { class: "muted" }, "There is no work to share out."));
    return;
  }

  drawToFit(chart, () => {
    const [width, height, bottom] = [chart.clientWidth, clamp(beside.offsetHeight, 200, 400), 36];
    const times = timeTicks(highest, 5);
    const left = largest(times.map(({ text }) => textWidth(text))) + 8;
    // Counts are evenly spaced, so one far beyond the rest does not squeeze them.
    const pitch = (width - left) / points.length;
    const x = (count) => left + (points.findIndex((point) => point.jobs === count) + 0.5) * pitch;
    const y = (seconds) => height - bottom - (seconds / highest) * (height - bottom - 12);
    const simulated = (count) => points.find((point) => point.jobs === count).simulated;
    const series = (field) =>
      svg("polyline", {
        class: `series ${field}`,
        points: points.map((point) => `${x(point.jobs)},${y(point[field])}`).join(" "),
      });
    const dot = (count, seconds, style) =>
      svg("circle", { class: `point ${style}`, cx: x(count), cy: y(seconds), r: 4 });
    const ticks = times.map(({ time, text }) => [
      svg("path", { class: "grid", d: `M${left},${Math.round(y(time)) + 0.5}H${width}` }),
      svg("text", { class: "muted", x: left - 6, y: y(time) + 4, "text-anchor": "end" }, text),
    ]);
    const every = Math.ceil(24 / pitch);
    const counts = points
      .filter((_, index) => (points.length - 1 - index) % every === 0)
      .map((point) =>
        svg(
          "text",
          { class: "muted", x: x(point.jobs), y: height - bottom + 15, "text-anchor": "middle" },
          String(point.jobs),
        ),
      );
    const columns = points.map((point) => {
      const text = `${counted(point.jobs, "worker")}\nsimulated ${duration(point.simulated)}, Amdahl ${duration(point.amdahl)}`;
      const tell = (event) => {
        const { right, top } = event.target.getBoundingClientRect();
        showTip(text, right - 12, top + y(point.simulated));
      };
      const hide = () => showTip();
      return svg("rect", {
        class: "column",
        x: x(point.jobs) - pitch / 2,
        width: pitch,
        height: height - bottom,
        role: "img",
        "aria-label": text,
        tabindex: point.jobs === (jobs ?? points[0].jobs) ? 0 : -1,
        onpointerenter: tell,
        onfocus: tell,
        onpointerleave: hide,
        onblur: hide,
      });
    });
    const now = data.curve.now;
    const key = jobs
      ? [[`${isReport ? "this run" : "this plan"}: ${duration(now)} on ${jobs}`, "simulated"]]
      : [];
    if (!jobs) key.push([`with no -j: ${duration(now)}`, "level"]);
    const isAdvised = recommended && recommended !== jobs;
    if (isAdvised)
      key.push([`recommended: ${duration(simulated(recommended))} on ${recommended}`, "simulated hollow"]);
    key.push([`critical path: ${duration(floor)}`, "critical"]);
    // The key goes wherever the curves leave more room.
    const keyTop = points.at(-1).amdahl > 0.6 * highest ? height - bottom - 17 * key.length : 22;
    const notes = key.map(([text, style], row) => [
      style.startsWith("simulated")
        ? svg("circle", { class: `point ${style}`, cx: width - 7, cy: keyTop + 17 * row - 4, r: 4 })
        : svg("path", { class: `series ${style}`, d: `M${width - 13},${keyTop + 17 * row - 4}h12` }),
      svg("text", { class: "note", x: width - 19, y: keyTop + 17 * row, "text-anchor": "end" }, text),
    ]);
    const step = (event) =>
      ({ ArrowLeft: event.target.previousSibling, ArrowRight: event.target.nextSibling })[event.key]?.focus();
    chart.replaceChildren(
      svg(
        "svg",
        { width, height },
        ticks,
        counts,
        svg(
          "text",
          { class: "muted", x: (width + left) / 2, y: height - 4, "text-anchor": "middle" },
          "workers (-j)",
        ),
        svg("path", { class: "series critical", d: `M${left},${y(floor)}H${width}` }),
        series("amdahl"),
        series("simulated"),
        isAdvised && dot(recommended, simulated(recommended), "simulated hollow"),
        jobs
          ? dot(jobs, now, "simulated")
          : svg("path", { class: "series level", d: `M${left},${y(now)}H${width}` }),
        notes,
        svg("g", { onkeydown: step }, columns),
      ),
    );
  });
}
