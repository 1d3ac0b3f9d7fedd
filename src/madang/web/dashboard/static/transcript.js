// A session's messages, for the chat and for reading back.

import { get } from "./api.js";
import { fill, h, languageOf, markup } from "./dom.js";
import { count } from "./format.js";
import { action, agentOf, ago, badge, meta, seal, why, words } from "./ui.js";

export function prose(tree) {
  const element = h(".prose", markup(tree));
  element.lang = languageOf(element.textContent) ?? "";
  return element;
}

export const reply = (agent, ...children) => h("article.reply", seal(agent), h("div", h("b.speaker", agentOf(agent).name), children));

const folded = (summary, ...children) => h("details.aside", h("summary", summary), children);

const bytesOf = (base64) => Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));

function pictures(session, { seq, images }) {
  return Array.from({ length: images }, (_, index) => {
    const image = h("img.picture", { alt: "An attached image", onload: () => URL.revokeObjectURL(image.src) });
    get("dashboard/image", { session, seq, index }).then(
      ({ mediaType, data }) => {
        // Only as a bitmap: an SVG that is opened in a tab of its own could run a script.
        image.src = URL.createObjectURL(new Blob([bytesOf(data)], { type: mediaType.includes("svg") ? "image/png" : mediaType }));
      },
      (error) => (image.alt = error.message),
    );
    return image;
  });
}

function downloads({ runId, downloads: names = [] }) {
  return names.map((name, index) =>
    action(`Download ${name}`, async () => {
      const { data } = await get("dashboard/reply-file", { run: runId, index });
      const href = URL.createObjectURL(new Blob([bytesOf(data)], { type: "application/octet-stream" }));
      Object.assign(document.createElement("a"), { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    }),
  );
}

function tool(item, session) {
  const { result } = item;
  const gist = typeof item.arguments === "string" ? item.arguments : Object.values(item.arguments).find((value) => typeof value === "string");
  const state = result ? badge(result.isError ? "failed" : "ok", result.isError ? "failed" : "done") : badge("running", "no result yet");
  return folded(
    [h("code", item.name), h("span.gist", gist?.slice(0, 200)), state],
    h("pre", JSON.stringify(item.arguments, null, 2)),
    result && [h("pre", result.text || "(no output)"), result.more > 0 && meta(`${count(result.more)} more characters`), pictures(session, result)],
  );
}

function draw(item, session) {
  switch (item.kind) {
    case "said":
      if (item.trigger) return folded(`From the gateway: ${item.trigger}`, h("pre", [item.preamble, item.text].filter(Boolean).join("\n\n")));
      return h(
        "article.said",
        h(".bubble", words(item.text, "p"), item.files.map((name) => h("span.chip", name)), pictures(session, item)),
        item.preamble && folded("What the gateway added", h("pre", item.preamble)),
        meta(item.queued ? "queued" : ago(item.at), item.hidden && "not in the model's history"),
      );
    case "reply":
      return reply(session.split(":")[1], prose(item.tree), meta(ago(item.at), why(item.runId)));
    case "tool":
      return tool(item, session);
    case "thinking":
      return folded("Thinking", words(item.text, "pre"));
    case "summary":
      return folded("Earlier messages were summarised", prose(item.tree));
    case "notice":
      return h(`article.notice.${item.status}`, prose(item.tree), downloads(item), meta("Madang", ago(item.at), why(item.runId)));
    case "silence":
      return h(".divider", "The agent chose to stay silent", why(item.runId));
    default:
      return h(".divider", "A new conversation begins");
  }
}

/** Shows pages of a session. Items that have not changed keep their elements, and so their selection and focus. */
export function transcriptView(session) {
  const list = h(".thread"), more = h(".more");
  let known = new Map(), items = [], earlier = null;

  function render() {
    const next = new Map();
    for (const item of items) {
      const text = JSON.stringify(item), old = known.get(item.key);
      const node = old?.text === text ? old.node : draw(item, session);
      if (old?.node.open) node.open = true;
      node.dataset.seqs = `${item.seq} ${item.result?.seq}`;
      next.set(item.key, { text, node });
    }
    for (const [key, { node }] of known) if (next.get(key)?.node !== node) node.remove();
    [...next.values()].forEach(({ node }, at) => list.children[at] === node || list.insertBefore(node, list.children[at] ?? null));
    known = next;
    fill(more, earlier !== null && action("Earlier messages", showEarlier));
  }

  async function showEarlier() {
    const page = await get("dashboard/transcript", { session, before: earlier });
    const top = list.firstElementChild;
    items = [...page.items, ...items];
    earlier = page.earlier;
    render();
    top?.scrollIntoView({ block: "center" });
  }

  /** Takes the newest page, and keeps the earlier ones that join on to it. */
  function show(page) {
    const first = page.items.find((item) => item.seq !== undefined && item.kind !== "tool");
    const joint = page.earlier === null ? -1 : items.findIndex((item) => item.key === first?.key);
    items = joint > 0 ? [...items.slice(0, joint), ...page.items.slice(page.items.indexOf(first))] : page.items;
    earlier = joint > 0 ? earlier : page.earlier;
    render();
  }

  return Object.assign(h("div", more, list), { show });
}
