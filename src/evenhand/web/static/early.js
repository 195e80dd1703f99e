// Runs before the page is drawn, and holds a form that is sent before the modules have loaded. The browser would send
// it as a GET, which does nothing and puts its fields, even an API key, in the URL.

let loaded = false;
let held;

document.addEventListener("submit", (event) => {
  if (!loaded || event.target.dataset.api) event.preventDefault();
  if (loaded) return;
  event.stopImmediatePropagation();
  held = event;
}, { capture: true });

document.addEventListener("DOMContentLoaded", () => {
  loaded = true;
  held?.target.requestSubmit(held.submitter);
});
