// Replaces Sphinx's file of this name, which the theme loads on every page. It searches the sections
// that runs/site/search_index.py lists, and highlights the query on the page that a result opens.
"use strict";

const Search = (() => {
  const MAX_RESULT_COUNT = 50;
  const EXCERPT_LENGTH = 220;
  let sections = [];

  /** Return a pattern for each word of `query`, which matches a word with the same stem. */
  function parseQuery(query) {
    const words = query.toLowerCase().match(/[\p{L}\p{N}]+(?:[._]+[\p{L}\p{N}]+)*/gu) ?? [];
    const keywords = words.filter((word) => !stopwords.includes(word));
    return (keywords.length ? keywords : words).map((word) => {
      const stem = new Stemmer().stemWord(word);
      const prefix = [stem, stem.slice(0, -1), word].find((text) => text.length > 3 && word.startsWith(text));
      // The manual writes pk.read for the reference's phenokin.read.
      const source = (prefix ?? word).replace(/^pk\./, "").replaceAll(".", "\\.");
      return new RegExp(`(?<![\\p{L}\\p{N}])${source}[\\p{L}\\p{N}]*`, "giu");
    });
  }

  /** Return 0 unless `section` has every term. A term in the heading outweighs repeats in the text. */
  function scoreSection(section, patterns, query) {
    const scores = patterns.map((pattern) => {
      const count = (text) => text.match(pattern)?.length ?? 0;
      return 4 * Math.sign(count(section.heading)) + Math.log1p(count(section.text)) + count(section.page) / 4;
    });
    if (scores.some((score) => !score) || scores.every((score) => score < Math.LN2)) return 0;
    const phrase = query.trim().toLowerCase().replace(/^pk\./, "");
    const heading = section.heading.toLowerCase();
    const isExactHeading = heading === phrase || heading.endsWith(`.${phrase}`);
    const hasPhrase = `${heading} ${section.text.toLowerCase()}`.includes(phrase);
    return scores.reduce((a, b) => a + b, 0) + 4 * isExactHeading + 2 * hasPhrase;
  }

  function highlightMatches(root, patterns) {
    const pattern = new RegExp(patterns.map(({ source }) => source).join("|"), "giu");
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    for (const node of nodes) {
      if (node.parentElement.closest("script, style, select, button, svg, .math, .cell_input")) continue;
      for (const match of [...node.data.matchAll(pattern)].reverse()) {
        const range = new Range();
        range.setStart(node, match.index);
        range.setEnd(node, match.index + match[0].length);
        range.surroundContents(Object.assign(document.createElement("span"), { className: "highlighted" }));
      }
    }
  }

  function createResult(section, patterns, query) {
    const link = document.createElement("a");
    link.href = `${section.path}?${new URLSearchParams({ highlight: query })}#${section.anchor}`;
    link.textContent = [...new Set([section.page, section.heading])].join(" › ");
    const { text } = section;
    const matchIndex = patterns.map((pattern) => text.search(pattern)).find((index) => index >= 0) ?? 0;
    const start = text.lastIndexOf(" ", matchIndex - EXCERPT_LENGTH / 3) + 1;
    const end = `${text} `.indexOf(" ", Math.min(start + EXCERPT_LENGTH, text.length));
    const excerpt = document.createElement("p");
    excerpt.className = "context";
    excerpt.textContent = `${start ? "… " : ""}${text.slice(start, end)}${end < text.length ? " …" : ""}`;
    highlightMatches(excerpt, patterns);
    const item = document.createElement("li");
    item.append(link, excerpt);
    return item;
  }

  function showResults(container, query) {
    const patterns = parseQuery(query);
    const matches = sections
      .map((section) => ({ section, score: scoreSection(section, patterns, query) }))
      .filter(({ score }) => score > 0)
      .sort((a, b) => b.score - a.score);
    const summary = Object.assign(document.createElement("p"), { role: "status" });
    summary.textContent =
      `${matches.length || "No"} ${matches.length === 1 ? "section matches" : "sections match"} “${query}”.` +
      (matches.length > MAX_RESULT_COUNT ? ` These are the best ${MAX_RESULT_COUNT}.` : "");
    const list = Object.assign(document.createElement("ul"), { className: "search" });
    list.append(...matches.slice(0, MAX_RESULT_COUNT).map(({ section }) => createResult(section, patterns, query)));
    container.replaceChildren(summary, list);
    for (const input of document.querySelectorAll("input[name=q]")) input.value = query;
  }

  /** Highlight `query`, and scroll on if the linked section's first match is out of view. */
  async function showMatches(query) {
    const patterns = parseQuery(query);
    if (!patterns.length) return;
    highlightMatches(document.querySelector("article"), patterns);
    const target = getLinkedElement();
    const parts = target?.matches("dt") ? [target, target.nextElementSibling] : [target];
    const match = parts.map((part) => part?.querySelector(".highlighted")).find(Boolean);
    if (!target) return;
    revealElement(match ?? target);
    await waitForLayout();
    target.scrollIntoView({ behavior: "instant" });
    if (match?.getBoundingClientRect().bottom > innerHeight) {
      match.scrollIntoView({ behavior: "instant", block: "center" });
    }
  }

  addEventListener("DOMContentLoaded", () => {
    const parameters = new URLSearchParams(location.search);
    const container = document.querySelector(".bd-search-container #search-results");
    if (container && parameters.get("q")) showResults(container, parameters.get("q"));
    if (parameters.has("highlight")) showMatches(parameters.get("highlight"));
  });

  return { setIndex: (index) => (sections = index) };
})();
