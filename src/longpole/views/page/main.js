document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const current = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  dataset.theme = current === "dark" ? "light" : "dark";
});

showEnds(document);

if (data.tasks.length) {
  startGraph(document.getElementById("graph"));
  startTimeline(document.getElementById("timeline"));
  if (data.curve) startCurve(document.getElementById("curve"), document.querySelector("#timeline .chart"));
  startTable(document.getElementById("tasks"));
  startDetails(document.getElementById("details"));

  for (const link of document.querySelectorAll(".pole .task")) {
    link.title = link.textContent;
    link.textContent = shorten(label(items.get(Number(link.dataset.task))), 190);
  }
  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-task]");
    if (link) select(items.get(Number(link.dataset.task)), { open: true });
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") select(null);
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      document.querySelector("#tasks input").focus();
    }
  });
}
