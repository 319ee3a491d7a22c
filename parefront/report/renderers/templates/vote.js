// Blind voting between the original's output and a variant's.
const STORAGE_PREFIX = "parefront:";
const MIN_VIEWING_MS = 400;  // A vote within this interval is the second half of a double click.
const TABS = ["report", "vote"];

const createId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

function createBallots(variant) {
  if (!variant.original_name) return [];
  return variant.examples.map(example => {
    const sides = [{name: variant.name, content: example.output}, {name: variant.original_name, content: example.original}];
    return {example, sides: Math.random() < 0.5 ? sides : sides.reverse(), sortKey: Math.random()};
  });
}

const ballots = reportData.variants.flatMap(createBallots).sort((left, right) => left.sortKey - right.sortKey);
const ballotIds = new Set(ballots.map(ballot => ballot.example.ballot_id));

// Each vote has its own key, so that two tabs never overwrite each other. Without localStorage, votes last until a reload.
const itemCache = new Map();

function readItems() {
  try {
    for (const [key, value] of Object.entries(localStorage)) {
      if (key.startsWith(STORAGE_PREFIX)) itemCache.set(key, JSON.parse(value));
    }
  } catch {}
  return itemCache;
}

const readItem = key => readItems().get(STORAGE_PREFIX + key);

function writeItem(key, value) {
  itemCache.set(STORAGE_PREFIX + key, value);
  try {
    localStorage.setItem(STORAGE_PREFIX + key, JSON.stringify(value));
  } catch {
    onbeforeunload = event => event.preventDefault();
  }
}

let raterId = readItem("rater") ?? createId();
let currentBallot;
let lastVoteTime = -Infinity;

const getVotes = () => [...readItems().values()].filter(item => ballotIds.has(item?.ballot_id));

function renderBallot({example, sides}) {
  const outputs = sides.map(({content}) => renderOutput(content, content, example.is_image));
  return [createElement("p", "note", example.prompt), createElement("div", "pair", ...outputs)];
}

function showBallot() {
  const votes = getVotes();
  const ratedIds = new Set(votes.filter(vote => vote.rater_id === raterId).map(vote => vote.ballot_id));
  currentBallot = ballots.find(ballot => !ratedIds.has(ballot.example.ballot_id));
  getElement("rater").value = readItem(`name:${raterId}`) ?? "";
  getElement("vote-count").textContent = `${ratedIds.size} of ${ballotIds.size} rated.`;
  getElement("choices").hidden = !currentBallot;
  getElement("download").disabled = !votes.length;
  getElement("next-rater").disabled = !ratedIds.size;
  getElement("ballot").replaceChildren(...(currentBallot ? renderBallot(currentBallot) : []));
}

function showTab(selectedTab) {
  for (const tab of TABS) {
    getElement(tab).hidden = tab !== selectedTab;
    getElement(`show-${tab}`).setAttribute("aria-pressed", tab === selectedTab);
  }
}

getElement("choices").onclick = ({target, detail: clickCount, timeStamp}) => {
  const isPointerRepeat = clickCount > 1 && timeStamp - lastVoteTime < 2 * MIN_VIEWING_MS;
  const isKeyRepeat = clickCount === 0 && timeStamp - lastVoteTime < MIN_VIEWING_MS;
  if (!target.value || isPointerRepeat || isKeyRepeat) return;
  lastVoteTime = timeStamp;
  const {example, sides: [left, right]} = currentBallot;
  const voteId = `${raterId}:${example.ballot_id}`;
  writeItem("rater", raterId);
  writeItem(`vote:${voteId}`, {
    vote_id: voteId,
    rater_id: raterId,
    ballot_id: example.ballot_id,
    sample: example.id,
    a: left.name,
    b: right.name,
    winner: target.value,
  });
  showBallot();
};

getElement("rater").oninput = ({target}) => writeItem(`name:${raterId}`, target.value);

getElement("next-rater").onclick = () => {
  raterId = createId();
  writeItem("rater", raterId);
  showBallot();
};

getElement("download").onclick = () => {
  const rows = getVotes().map(({rater_id, ballot_id, ...vote}) => ({rater: readItem(`name:${rater_id}`) || rater_id, ...vote}));
  downloadFile("votes.json", JSON.stringify(rows, null, 1), "application/json");
};

for (const tab of TABS) getElement(`show-${tab}`).onclick = () => showTab(tab);
document.querySelector("nav").hidden = !ballots.length;
showBallot();
