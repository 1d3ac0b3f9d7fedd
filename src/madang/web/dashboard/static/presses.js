// One press, one action, on the row that was meant. Lists change by themselves, and a press can land on what took a
// row's place. A button says what it acts on in `data-row`.

const SETTLE_MS = 700; // longer than a double-click, and than it takes to notice a change
const NUDGE_PX = 8;

const states = new Map(); // by key: { box, until, working }
let pointer = null, aimedAt = null, replaced = null, timer;

const keyOf = (button) => button && `${button.dataset.row} ${button.ariaLabel ?? button.textContent}`;
const buttons = () => [...document.querySelectorAll("button[data-row]")];
const underPointer = () => keyOf(pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button[data-row]")) ?? null;
const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) > NUDGE_PX;
const resting = (state) => state.working || state.until > performance.now();

function showStates() {
  let soonest = Infinity;
  for (const button of buttons()) {
    const state = states.get(keyOf(button));
    button.ariaDisabled = state && resting(state) ? "true" : null;
    if (button.ariaDisabled && !state.working) soonest = Math.min(soonest, state.until);
  }
  clearTimeout(timer);
  if (soonest < Infinity) timer = setTimeout(showStates, soonest - performance.now() + 1);
}

/** A button that has just come or moved takes no press for a moment. */
function pageChanged() {
  const under = underPointer(), now = new Map(buttons().map((button) => [keyOf(button), button.getBoundingClientRect()]));
  const first = !states.size && !under && matchMedia("(hover: hover)").matches; // nobody can be aiming at these
  for (const key of states.keys()) if (!now.has(key) && !states.get(key).working) states.delete(key);
  for (const [key, box] of now) {
    const state = states.get(key) ?? {};
    if (state.box ? apart(state.box, box) : !first) state.until = performance.now() + SETTLE_MS;
    states.set(key, Object.assign(state, { box }));
  }
  if (aimedAt && under && under !== aimedAt) replaced = under;
  showStates();
}

function aim({ clientX: x, clientY: y }) {
  if (pointer && !apart(pointer, { x, y })) return;
  pointer = { x, y };
  aimedAt = underPointer();
  replaced = null;
}

function scrolled() {
  for (const button of buttons()) Object.assign(states.get(keyOf(button)) ?? {}, { box: button.getBoundingClientRect() });
}

/** Does `work` unless the press may have been meant for something else. */
export async function pressOnce(event, work) {
  const key = keyOf(event.currentTarget), state = states.get(key);
  if (!state || resting(state) || event.detail > 1) return;
  const stray = event.detail > 0 && key === replaced;
  aimedAt = replaced = null; // whoever has pressed expects the list to change
  if (stray) throw new Error("The list changed under the pointer, so nothing was done. Check the row, and press again.");
  Object.assign(state, { working: true, until: performance.now() + SETTLE_MS });
  showStates();
  try {
    await work();
  } finally {
    state.working = false;
    showStates();
  }
}

new MutationObserver(pageChanged).observe(document.body, { childList: true, subtree: true });
addEventListener("pointermove", aim);
addEventListener("wheel", () => (aimedAt = replaced = null), { passive: true });
addEventListener("scroll", scrolled, true);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.matches("button") && event.preventDefault());
