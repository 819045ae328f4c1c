// Every element is made here, and every string becomes a text node: nothing is parsed as markup.

export const $ = (id) => document.getElementById(id);

/** `h("p.muted", {title: "…"}, "text", child)`. An attribute `onclick` adds a listener. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function fill(element, classes, children) {
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** Set text only if it differs, so that a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Make a change, and stay at the end of `element` if the reader was there. */
export function keepingEnd(element, change) {
  const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 60;
  change();
  if (atEnd) element.scrollTop = element.scrollHeight;
}
