const byId = (id) => document.getElementById(id);
const search = byId("search");

function hasRank(kind, ranges) {
  const wanted = ranges.split(",").map((range) => range.split("-").map(Number));
  return JSON.parse(kind.dataset.ranks).some(([first, last]) => wanted.some((w) => first <= w.at(-1) && w[0] <= last));
}

function filter() {
  const text = search.value.trim().toLowerCase();
  const rank = /^(?:ranks?\s*)?(\d+(?:[-,]\d+)*)$/.exec(text);
  const has = (element) => element.textContent.toLowerCase().includes(text);
  const kinds = [...document.querySelectorAll(".kind")];
  const byRank = rank && kinds.some((kind) => hasRank(kind, rank[1]));
  for (const kind of kinds) {
    const onHost = kind.dataset.hosts.toLowerCase().includes(text);
    kind.hidden = byRank ? !hasRank(kind, rank[1]) : !(onHost || has(kind));
    kind.open = Boolean(text) && !kind.hidden;
    if (text && !byRank && !onHost) kind.querySelectorAll(".thread").forEach((thread) => (thread.open = has(thread)));
  }
  byId("nothing").hidden = kinds.some((kind) => !kind.hidden);
}

byId("theme").onclick = () => document.documentElement.classList.toggle("flipped");
byId("native")?.addEventListener("change", (event) => document.body.classList.toggle("no-native", !event.target.checked));
search?.addEventListener("input", filter);
for (const node of search ? document.querySelectorAll("[data-find]") : []) {
  node.onclick = () => {
    search.value = node.dataset.find;
    filter();
    byId("ranks").scrollIntoView();
  };
}
