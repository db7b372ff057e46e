// The page's three controls: the theme button, the box for native frames, and the search.

// Matches a search for ranks, such as "3", "rank 3" or "ranks 0-5,7".
const RANK_SEARCH = /^(?:ranks?\s*)?(?<ranges>\d+(?:[-,]\d+)*)$/;

// A "kind" is one entry under "Each rank". It stands for all the ranks that look the same.
const kinds = Array.from(document.querySelectorAll(".kind"));
const searchBox = document.getElementById("search");
const nativeBox = document.getElementById("native");

function containsText(element, text) {
  return element.textContent.toLowerCase().includes(text);
}

// Returns whether the kind has one of the ranks in a range such as "0-5" or "7".
function hasRankInRange(kind, range) {
  const numbers = range.split("-").map(Number);
  const firstWanted = numbers.at(0);
  const lastWanted = numbers.at(-1);
  for (const [first, last] of JSON.parse(kind.dataset.ranks)) {
    if (first <= lastWanted && firstWanted <= last) {
      return true;
    }
  }
  return false;
}

// Returns the kinds that have the ranks that the text names. Other text names none.
function kindsWithRanks(text) {
  const match = RANK_SEARCH.exec(text);
  if (match === null) {
    return [];
  }
  const ranges = match.groups.ranges.split(",");
  return kinds.filter((kind) => ranges.some((range) => hasRankInRange(kind, range)));
}

function isOnHost(kind, text) {
  return kind.dataset.hosts.toLowerCase().includes(text);
}

function openThreadsWithText(kind, text) {
  for (const thread of kind.querySelectorAll(".thread")) {
    thread.open = containsText(thread, text);
  }
}

// Returns the kinds whose host or content has the text, and opens the threads that have it.
function kindsWithText(text) {
  const found = [];
  for (const kind of kinds) {
    if (isOnHost(kind, text)) {
      found.push(kind);
      continue;
    }
    openThreadsWithText(kind, text);
    if (containsText(kind, text)) {
      found.push(kind);
    }
  }
  return found;
}

function applySearch() {
  const text = searchBox.value.trim().toLowerCase();
  let found = kindsWithRanks(text);
  // A number that is no rank of this job may be a line, a pid or a part of a host's name.
  if (found.length === 0) {
    found = kindsWithText(text);
  }

  for (const kind of kinds) {
    const isFound = found.includes(kind);
    kind.hidden = !isFound;
    kind.open = isFound && text !== "";
  }
  document.getElementById("nothing").hidden = found.length > 0;
}

// A click on a box of the graph searches for that box's ranks.
function searchForBox(event) {
  searchBox.value = event.currentTarget.dataset.find;
  applySearch();
  document.getElementById("ranks").scrollIntoView();
}

function flipTheme() {
  document.documentElement.classList.toggle("flipped");
}

function showOrHideNativeFrames() {
  document.body.classList.toggle("no-native", !nativeBox.checked);
}

document.getElementById("theme").addEventListener("click", flipTheme);

// A page that has no stacks or no ranks lacks the control for them.
if (nativeBox !== null) {
  nativeBox.addEventListener("change", showOrHideNativeFrames);
}
if (searchBox !== null) {
  searchBox.addEventListener("input", applySearch);
  for (const box of document.querySelectorAll("[data-find]")) {
    box.addEventListener("click", searchForBox);
  }
}
