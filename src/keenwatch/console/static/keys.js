// Keyboard shortcuts, and a busy indicator for submitted forms. Every page works without them.
"use strict";

document.documentElement.classList.add("scripted");

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const step = { j: 1, k: -1 }[event.key];
  const shortcutTarget = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (step) {
    const rows = [...document.querySelectorAll("[data-row]")];
    rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
  } else if (shortcutTarget?.matches("input")) {
    shortcutTarget.focus();
    shortcutTarget.select();
  } else if (shortcutTarget) {
    shortcutTarget.click();
  } else {
    return;
  }
  event.preventDefault();
});

addEventListener("submit", (event) => {
  if (document.body.ariaBusy) event.preventDefault();
  document.body.ariaBusy = "true";
});

addEventListener("pageshow", () => (document.body.ariaBusy = null));
