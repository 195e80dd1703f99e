// j and k move to the next and the previous disagreement: in the grid by focus, and beside two attempts by link.

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea")) return;
  const stops = [...document.querySelectorAll("[data-stop]")];
  const here = document.activeElement.closest("tbody tr");
  const ahead = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const next = (step > 0 ? stops : stops.reverse()).find((stop) => !here || (!here.contains(stop) && here.compareDocumentPosition(stop) & ahead));
  const page = [...document.querySelectorAll(".pager a")].find((link) => link.dataset.key === event.key || link.textContent === (step > 0 ? "Next" : "Previous"));
  if (next) next.focus();
  else page?.click();
});
