// Links to outputs, tables on narrow screens, the drawers of a phone, and notebook downloads.
"use strict";

function getLinkedElement() {
  return document.getElementById(location.hash.slice(1));
}

/** Open whatever hides `element`, and the table that it folds. */
function revealElement(element) {
  element.querySelector(":scope.result-table > details")?.setAttribute("open", "");
  element.closest(".pb-overflow")?.classList.remove("pb-overflow");
  for (let parent = element; parent; parent = parent.parentElement) {
    if (parent.matches("details")) parent.open = true;
  }
}

/** Resolve once images and formulas no longer move the content. */
async function waitForLayout() {
  if (document.readyState !== "complete") await new Promise((resolve) => addEventListener("load", resolve));
  await window.MathJax?.startup?.promise;
}

function showLinkedElement() {
  const element = getLinkedElement();
  if (!element) return;
  revealElement(element);
  element.scrollIntoView({ behavior: "instant" });
}

/** Show each row as a block of labeled values while the columns do not fit the page. */
function stackTableWhenClipped(table) {
  const LONG_CELL_LENGTH = 45;
  const headerRows = [...(table.tHead?.rows ?? [])].map((row) =>
    [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent.trim())),
  );
  const cells = table.querySelectorAll("tbody > tr > *");
  const widths = []; // By column, in characters, so that every row wraps alike.
  for (const cell of cells) {
    widths[cell.cellIndex] = Math.max(widths[cell.cellIndex] ?? 0, cell.textContent.trim().length);
  }
  for (const cell of cells) {
    cell.style.setProperty("--column-width", `${widths[cell.cellIndex]}ch`);
    cell.dataset.label = headerRows.map((headers) => headers[cell.cellIndex]).filter(Boolean).join(", ");
    cell.classList.toggle("long-cell", cell.textContent.length > LONG_CELL_LENGTH);
    cell.classList.toggle("empty-cell", !cell.textContent.trim());
  }
  const container = table.closest(".result-table") ?? table.parentElement;
  const updateLayout = () => {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.scrollWidth > container.clientWidth + 1);
  };
  updateLayout();
  container.addEventListener("toggle", updateLayout, { capture: true });
  // Stacking resizes the container, which an observer's own callback must not do.
  new ResizeObserver(() => requestAnimationFrame(updateLayout)).observe(container);
}

/** From disk, a browser displays a linked notebook as JSON and cannot fetch it, but it loads scripts. */
function requestNotebook(event) {
  event.preventDefault();
  document.head.append(Object.assign(document.createElement("script"), { src: `${event.currentTarget.href}.js` }));
}

/** Called by the scripts that runs/site/standalone.py writes. */
function saveNotebook(fileName, notebook) {
  const file = new Blob([JSON.stringify(notebook, null, 1)], { type: "application/x-ipynb+json" });
  Object.assign(document.createElement("a"), { download: fileName, href: URL.createObjectURL(file) }).click();
}

addEventListener("DOMContentLoaded", async () => {
  document.querySelectorAll("article table").forEach(stackTableWhenClipped);
  // The theme leaves a drawer open over the section that its link scrolls to.
  for (const drawer of document.querySelectorAll("dialog[id$=sidebar-modal]")) {
    drawer.addEventListener("click", (event) => event.target.closest("a[href]") && drawer.close());
  }
  document.querySelector(".btn-download-source-button[href$='.ipynb']")?.addEventListener("click", requestNotebook);
  addEventListener("hashchange", showLinkedElement);
  // searchtools.js positions a page that a search result opens.
  if (!new URLSearchParams(location.search).has("highlight")) {
    await waitForLayout();
    showLinkedElement();
  }
});
