// Adds the controls, so that a page without scripts has no inert ones. Text is never parsed as HTML.
for (const root of document.querySelectorAll(".phenotype-browser:has(.pb-cards):not(:has(.pb-controls))")) {
  const INITIAL_CARD_COUNT = 6;
  const list = root.querySelector(".pb-cards");
  const normalize = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const cards = [...list.children].map((element) => {
    const terms = JSON.parse(element.dataset.terms);
    const names = [...element.querySelectorAll(".pb-label, .pb-name")].map((name) => name.textContent);
    return {
      element,
      terms,
      label: names[0],
      text: normalize([...names, ...Object.values(terms).flat()].join("\n")),
      number: Number(element.dataset.number),
      prevalence: Number(element.dataset.prevalence ?? -1),
      stability: Number(element.dataset.stability ?? -1),
      hasCaution: Number(element.querySelector(".pb-cautions") !== null),
    };
  });
  const comparators = {
    "Most orders first": () => 0,
    "Most prevalent first": (a, b) => b.prevalence - a.prevalence,
    "Most stable first": (a, b) => b.stability - a.stability,
    "Cautions first": (a, b) => b.hasCaution - a.hasCaution,
    "Label, A to Z": (a, b) => a.label.localeCompare(b.label),
  };
  if (cards.every((card) => card.stability < 0)) delete comparators["Most stable first"];
  if (cards.every((card) => !card.hasCaution)) delete comparators["Cautions first"];

  const createElement = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const controls = createElement("div", { className: "pb-controls", role: "search", ariaLabel: "Phenotypes" });
  const addControl = (title, control) => {
    control.ariaLabel = title;
    controls.append(createElement("label", {}, title, control));
    return control;
  };
  const search = addControl("Search", createElement("input", { type: "search", placeholder: "Name or code" }));
  const filters = [...new Set(cards.flatMap((card) => Object.keys(card.terms)))].flatMap((facet) => {
    const groups = Map.groupBy(cards.flatMap((card) => card.terms[facet] ?? []), (term) => term);
    const options = [...groups.keys()]
      .sort((a, b) => a.localeCompare(b))
      .map((term) => new Option(`${term} (${groups.get(term).length})`, term));
    if (!options.length) return [];
    const select = createElement("select", {}, new Option("Any", ""), ...options);
    return [{ facet, select: addControl(facet[0].toUpperCase() + facet.slice(1), select) }];
  });
  const orderOptions = Object.keys(comparators).map((name) => new Option(name));
  const order = createElement("select", { ariaLabel: "Sort" }, ...orderOptions);
  const status = createElement("span", { role: "status" });
  const clearButton = createElement("button", { type: "button" }, "Clear");
  const moreButton = createElement("button", { type: "button", className: "pb-more" });
  list.before(controls, createElement("div", { className: "pb-status" }, status, clearButton, order));
  list.after(moreButton);

  let cardLimit = INITIAL_CARD_COUNT;
  const updateCards = () => {
    const words = normalize(search.value).split(/\s+/).filter(Boolean);
    const active = filters.filter(({ select }) => select.value);
    cards.sort((a, b) => comparators[order.value](a, b) || a.number - b.number);
    const matches = cards.filter(
      (card) =>
        words.every((word) => card.text.includes(word)) &&
        active.every(({ facet, select }) => card.terms[facet]?.includes(select.value)),
    );
    for (const card of cards) {
      const index = matches.indexOf(card);
      card.element.hidden = index < 0;
      card.element.classList.toggle("pb-overflow", index >= cardLimit);
      list.append(card.element);
    }
    clearButton.hidden = !words.length && !active.length;
    const total = `${cards.length} ${cards.length === 1 ? "phenotype" : "phenotypes"}`;
    status.textContent = clearButton.hidden ? total : `${matches.length} of ${total}`;
    moreButton.hidden = matches.length <= cardLimit;
    moreButton.textContent = `Show all ${matches.length}`;
  };
  const clearFilters = () => {
    for (const control of [search, ...filters.map(({ select }) => select)]) control.value = "";
    updateCards();
  };
  const showLinkedCard = () => {
    const card = cards.find(({ element }) => `#${element.id}` === location.hash);
    if (!card) return;
    cardLimit = Infinity;
    clearFilters();
    card.element.scrollIntoView();
  };

  root.addEventListener("input", updateCards);
  // The theme turns the page on the arrow keys, which the controls need.
  root.addEventListener("keydown", (event) => event.key.startsWith("Arrow") && event.stopPropagation());
  // Each button hides itself, so it passes the focus on.
  clearButton.addEventListener("click", () => {
    clearFilters();
    search.focus();
  });
  moreButton.addEventListener("click", () => {
    const next = list.querySelector(".pb-overflow");
    cardLimit = Infinity;
    updateCards();
    next.tabIndex = -1;
    next.focus();
  });
  addEventListener("hashchange", showLinkedCard);
  updateCards();
  showLinkedCard();
}
