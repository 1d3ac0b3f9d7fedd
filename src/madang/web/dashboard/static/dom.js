// Elements are built from data and never parsed from a string, so text stays text.

const SVG = "http://www.w3.org/2000/svg";
const shown = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function build(element, classes, args) {
  const attributes = args[0]?.constructor === Object ? args.shift() : {};
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...shown(args));
  return element;
}

/** `h("a.quiet", { href }, ...children)`. The attributes are optional; children that are null or false are dropped. */
export function h(selector, ...args) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, args);
}

export function svg(selector, ...args) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, args);
}

export const fill = (element, ...children) => element.replaceChildren(...shown(children));

/** Like `fill`, but the keyboard keeps its place and what was unfolded stays so. */
export function refill(element, ...children) {
  const label = (node) => `${node.tagName} ${node.dataset.row ?? node.getAttribute("href")} ${node.ariaLabel ?? node.textContent}`;
  const controls = () => [...element.querySelectorAll("a, button, summary, select, [tabindex]")];
  const focused = element !== document.activeElement && element.contains(document.activeElement) && label(document.activeElement);
  const open = new Set([...element.querySelectorAll("details[open] > summary")].map(label));
  fill(element, children);
  for (const node of controls()) if (open.has(label(node))) node.parentElement.open = true;
  if (!focused) return;
  const same = controls().find((node) => label(node) === focused);
  if (!same) element.tabIndex = -1; // its row is gone, and the next row's button must not take the next key
  (same ?? element).focus({ preventScroll: true });
}

const TAGS = new Set("a blockquote br code em hr li ol p pre s strong table tbody td th thead tr ul".split(" "));

/** The gateway's tree of a Markdown text. */
export function markup(nodes) {
  return nodes.map((node) => {
    if (typeof node === "string") return node;
    const children = markup(node.children);
    if (/^h[1-6]$/.test(node.tag)) return h("p.heading", { role: "heading", "aria-level": 3 }, children);
    if (node.tag === "a") {
      const href = /^(https?:\/\/|mailto:)/i.test(node.href) ? node.href : null;
      return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
    }
    return h(TAGS.has(node.tag) ? node.tag : "span", { start: node.start }, children);
  });
}

/** The gateway's messages put commands and keys between backticks. */
export const worded = (text) => text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));

/** Han characters and line breaks follow the language, which the text itself has to give away. */
export const languageOf = (text) => (/\p{sc=Hangul}/u.test(text) ? "ko" : /[\p{sc=Hira}\p{sc=Kana}]/u.test(text) ? "ja" : null);
